#pragma once

#include <filesystem>
#include <memory>

#include "engine/backend/backend.h"
#include "engine/backend/gpu_driver.h"

/// The door to the CUDA back end. This part is built without a toolkit too.
namespace lockstep::cuda {

/// The back end's file, in the `lib` folder beside the programs' `bin`.
inline constexpr const char* kBackendLibrary = "liblockstep-cuda.so";

/// Loads the back end from `library_folder`. If this build lacks it, or the host lacks what it needs, throws an
/// environment error that says so. It sets CUDA's and NCCL's variables, so it must be the process's first use of CUDA.
std::unique_ptr<Backend> make_backend(const std::filesystem::path& library_folder, const BackendSetup& setup,
                                      Recorder& recorder);

/// Reads NVML, and honours CUDA_VISIBLE_DEVICES. Offers no devices on a host without NVIDIA's driver; devices()
/// throws if the driver is there and does not answer.
std::unique_ptr<DeviceMonitor> make_monitor();

/// For a host that has the driver.
GpuDriver describe_driver();

}  // namespace lockstep::cuda
