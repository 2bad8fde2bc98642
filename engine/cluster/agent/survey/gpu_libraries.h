#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/cluster/protocol/host_facts.h"

/// Finding NCCL and cuBLASLt, wherever a host has them.
namespace lockstep {

/// "NCCL" or "cuBLASLt".
const char* name_of(GpuLibraryKind kind);

/// "NCCL 2.28.9"
std::string describe(const GpuLibrary& library);

/// The name under which a back end that was built with that CUDA loads it.
std::string library_file(GpuLibraryKind kind, int cuda_major);

/// The Python package that holds it.
std::string wheel_of(GpuLibraryKind kind, int cuda_major);

/// Nothing if it runs on cards of that compute capability, or else a clause that names it and what is needed.
std::optional<std::string> why_too_old(const GpuLibrary& library, int capability);

struct FoundLibraries {
  std::vector<GpuLibrary> libraries;  ///< The newest first, or in the order of LOCKSTEP_LIBRARY_PATH.
  std::vector<LibraryFailure> failures;
};

/// Looks in LD_LIBRARY_PATH, the system's folders, earlier copies, CUDA toolkits, and the wheels of Python and conda
/// environments; or in LOCKSTEP_LIBRARY_PATH and earlier copies alone. Finds every NCCL for that CUDA, since hosts must
/// agree on one, and cuBLASLt up to the first that suits all cards. Each is loaded by `node_command library PATH`,
/// since a broken one may crash.
FoundLibraries find_gpu_libraries(GpuLibraryKind kind, int cuda_major, const std::vector<std::string>& node_command);

/// `lockstep-node library PATH`: prints its version, that of the CUDA that built it (0 if it does not say), whether
/// it encrypts, and its full path. Throws if it does not load.
void print_library(const std::string& path);

}  // namespace lockstep
