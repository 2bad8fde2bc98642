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
inline std::string stand_in_library(int version, int cuda_major, int cuda_minor = 0, std::string_view name = "vendor") {
  return replace_all(read_file(fmt::format(STAND_INS "/libstand_in_{}.so", name)), "version=000000+cuda00.0",
                     fmt::format("version={:06}+cuda{:02}.{}", version, cuda_major, cuda_minor));
}

/// An NCCL names the library that it would load for that.
inline std::string with_tls(const std::string& nccl) { return nccl + '\0' + "libssl.so.3"; }

/// Renames a symbol version, so that only a libstdc++ that has been through here serves a library that has.
inline std::string with_newer_cxx_abi(std::string_view library) {
  return replace_all(library, "CXXABI_TM_1", "CXXABI_TM_9");
}

}  // namespace lockstep::test
