#pragma once

#include <cstdlib>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>

/// A build holds a CUDA back end for each major version of CUDA that it was made with, or none. Versions are written as
/// CUDA writes them: 12040 for 12.4.
namespace lockstep {

/// Names the major version to use. A launch sets it for its ranks, and a user may.
inline constexpr const char* kCudaBackendVariable = "LOCKSTEP_CUDA_BACKEND";

inline constexpr const char* kAddCudaAdvice =
    "Run packaging/add-cuda.sh in its source folder, which fetches a toolkit and builds one. Or use --device cpu.";

inline int cuda_major(int version) { return version / 1000; }

inline std::string format_cuda_version(int version) {
  return fmt::format("{}.{}", cuda_major(version), version % 1000 / 10);
}

/// The files `liblockstep-cuda12.so` and so on, by major version, the newest first.
inline std::map<int, std::filesystem::path, std::greater<>> cuda_backend_files(const std::filesystem::path& folder) {
  constexpr std::string_view kPrefix = "liblockstep-cuda";
  std::map<int, std::filesystem::path, std::greater<>> files;
  std::error_code absent;
  for (const std::filesystem::path& file : std::filesystem::directory_iterator(folder, absent)) {
    const std::string name = file.filename();
    const int major = name.starts_with(kPrefix) ? std::atoi(&name[kPrefix.size()]) : 0;
    if (name == fmt::format("{}{}.so", kPrefix, major)) files.emplace(major, file);
  }
  return files;
}

/// As kernels/cuda/CMakeLists.txt builds it: for Ampere, Ada and Hopper, and from CUDA 12.8 on for Blackwell.
inline bool has_machine_code(int backend, int card_capability) {
  const int major = card_capability / 10;
  return major <= 9 || ((major == 10 || major == 12) && backend >= 12080);
}

/// Any driver of a back end's major version runs its machine code. For other cards the driver compiles PTX, which takes
/// one as new as the toolkit.
inline int oldest_driver_for(int backend, int card_capability) {
  return has_machine_code(backend, card_capability) ? cuda_major(backend) * 1000 : backend;
}

/// A driver that does not tell its version, 0, is given the benefit of the doubt.
inline std::vector<int> backends_that_run(std::vector<int> backends, int driver, int card_capability) {
  std::erase_if(backends,
                [&](int backend) { return driver > 0 && driver < oldest_driver_for(backend, card_capability); });
  return backends;
}

}  // namespace lockstep
