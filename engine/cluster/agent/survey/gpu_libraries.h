#pragma once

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

/// Looks in LD_LIBRARY_PATH, the system's folders, earlier copies, CUDA toolkits, and the wheels of Python and conda
/// environments; or in LOCKSTEP_LIBRARY_PATH and earlier copies alone. Returns the first for that CUDA that loads or,
/// for `every`, the first of each version. Each is loaded by `node_command library PATH`, since a broken one may crash.
std::vector<GpuLibrary> find_gpu_libraries(GpuLibraryKind kind, int cuda_major, bool every,
                                           const std::vector<std::string>& node_command);

/// `lockstep-node library PATH`: prints its version, the major version of the CUDA that built it (0 if it does not say)
/// and its full path. Throws if it does not load.
void print_library(const std::string& path);

}  // namespace lockstep
