#pragma once

#include <memory>

#include "engine/inference/backend/backend.h"

namespace lockstep::cpu {

/// Highway vectors, threads and Gloo. Throws if the processor lacks fused multiply-add.
std::unique_ptr<Backend> make_backend(const BackendSetup& setup, Recorder& recorder);

/// Step plans over Gloo, for ranks of either back end. All ranks call it together.
std::unique_ptr<PlanChannel> connect_plan_channel(const BackendSetup& setup, Rendezvous& rendezvous);

/// Offers one device, the host with its RAM.
std::unique_ptr<DeviceMonitor> make_monitor();

}  // namespace lockstep::cpu
