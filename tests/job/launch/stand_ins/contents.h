#pragma once

// The bytes of each stand-in library, for a test to write where a host will find it.

#include <string>

#include <fmt/format.h>

#include "engine/base/strings.h"
#include "engine/os/files.h"

namespace lockstep::test {

inline std::string stand_in_driver() { return read_file(STAND_INS "/libstand_in_nvml.so"); }

inline std::string stand_in_backend(int cuda_version) {
  return replace_all(read_file(STAND_INS "/libstand_in_backend.so"), "version=00000",
                     fmt::format("version={}", cuda_version));
}

/// NCCL or cuBLASLt.
inline std::string stand_in_library(int version, int cuda_major) {
  return replace_all(read_file(STAND_INS "/libstand_in_vendor.so"), "version=00000+cuda00",
                     fmt::format("version={}+cuda{:02}", version, cuda_major));
}

}  // namespace lockstep::test
