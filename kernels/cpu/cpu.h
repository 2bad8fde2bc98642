#pragma once

#include <memory>

#include "engine/inference/backend/backend.h"

namespace lockstep::cpu {

/// Highway vectors and threads. Throws if the processor lacks fused multiply-add.
std::unique_ptr<Backend> make_backend(const BackendSetup& setup, Recorder& recorder);

/// Offers one device, the host with its RAM.
std::unique_ptr<DeviceMonitor> make_monitor();

}  // namespace lockstep::cpu
