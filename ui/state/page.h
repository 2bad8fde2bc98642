#pragma once

#include <cstdint>

namespace lockstep::ui {

/// In the order of the window's rail, which Welcome is not in.
enum class Page : uint8_t { Cluster, Launch, Playground, Monitor, Diagnose, Serve, Welcome };

}  // namespace lockstep::ui
