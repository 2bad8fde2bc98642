#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "engine/api/gpu_driver.h"
#include "engine/inference/backend/backend.h"

/// The door to the CUDA back ends. This part is built without a toolkit too.
namespace lockstep::cuda {

/// The CUDA versions of the back ends in `library_folder`, the newest first, or of the one that LOCKSTEP_CUDA_BACKEND
/// names. Throws if one does not load, or the variable names none of them.
std::vector<int> list_backends(const std::filesystem::path& library_folder);

/// Loads the newest of those that the driver runs. If there is none, or the host lacks what it needs, throws an
/// environment error that says so. It sets CUDA's and NCCL's variables, so it must be the process's first use of CUDA.
std::unique_ptr<Backend> make_backend(const std::filesystem::path& library_folder, const BackendSetup& setup,
                                      Recorder& recorder);

/// Reads NVML, and honours CUDA_VISIBLE_DEVICES. Offers no devices on a host without NVIDIA's driver; devices()
/// throws if the driver is there and does not answer. It leaves out cards that are lost or in MIG mode, and throws if
/// all visible ones are.
std::unique_ptr<DeviceMonitor> make_monitor();

/// For a host that has the driver.
GpuDriver describe_driver();

}  // namespace lockstep::cuda
