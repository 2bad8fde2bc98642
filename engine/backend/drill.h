#pragma once

#include <cstdint>
#include <string_view>

#include "engine/backend/site.h"

namespace lockstep {

enum class DrillFault : uint8_t {
  Stall,    ///< Stops for good just before entering the collective. The process stays alive.
  Crash,    ///< Dies there, by SIGKILL.
  Corrupt,  ///< Has the lowest bit flipped in the first element that it received from another rank.
  NaN,      ///< Has a NaN in the first element of its own slice.
};

/// A fault caused on purpose, once. Only the communicator of `rank` acts on it; diagnosis never sees it.
struct Drill {
  int rank = 0;
  int64_t step = 0;
  Site site;
  DrillFault fault = DrillFault::Stall;
};

/// Reads "rank=1,step=3,site=layer.1.mlp.output,fault=stall". Anything else is bad input.
Drill parse_drill(std::string_view specification);

}  // namespace lockstep
