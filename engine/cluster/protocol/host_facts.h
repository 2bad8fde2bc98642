#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/api/gpu_driver.h"
#include "engine/base/error.h"
#include "engine/base/setting.h"

namespace lockstep {

enum class GpuLibraryKind : uint8_t { Nccl, Cublas };

/// One of NVIDIA's libraries that has been seen to load.
struct GpuLibrary {
  GpuLibraryKind kind = GpuLibraryKind::Nccl;
  std::string path;
  int version = 0;     ///< 22809 for 2.28.9.
  int cuda_major = 0;  ///< Of the back end that it serves.
  int built_with = 0;  ///< 12080 for CUDA 12.8; 0 if it does not say.

  /// If not empty, it loads only in a process that has preloaded these: its own libstdc++, which is newer than ours.
  std::vector<std::string> cxx_runtime;

  bool encrypts = false;  ///< It is an NCCL that was built with TLS.
};

/// One that is there, and does not load or is for another CUDA.
struct LibraryFailure {
  GpuLibraryKind kind = GpuLibraryKind::Nccl;
  int cuda_major = 0;
  std::string cause;  ///< It names the file.
};

/// What the checks need to know of a host, beyond its Inventory.
struct HostFacts {
  std::string program;                         ///< Where its lockstep-node lies.
  std::vector<std::string> interfaces;         ///< The name for each of Inventory::addresses.
  std::optional<int64_t> shared_memory_bytes;  ///< Free in /dev/shm.
  std::string model_cache;
  std::optional<int64_t> model_cache_free_bytes;

  std::optional<Failure> device_failure;  ///< Why its GPUs cannot be used. The Inventory then lists the CPU.
  std::optional<GpuDriver> driver;
  std::vector<int> cuda_backends;     ///< The CUDA versions that built them, the newest first.
  bool backend_is_forced = false;     ///< LOCKSTEP_CUDA_BACKEND has narrowed that list.
  std::vector<GpuLibrary> libraries;  ///< The preferred ones first.
  std::vector<LibraryFailure> library_failures;

  std::vector<Setting> nccl_settings;          ///< What NCCL will find in its variables and files, each name once.
  std::vector<std::string> rdma_ports;         ///< The active ones of InfiniBand and RoCE adapters.
  std::optional<int64_t> locked_memory_bytes;  ///< The limit, if there is one.
};

}  // namespace lockstep
