#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/protocol/host_facts.h"
#include "engine/protocol/host_reports.h"

namespace lockstep {

struct LibraryHost {
  std::string name;
  std::vector<GpuLibrary> libraries;
};

struct LibraryChoice {
  std::vector<std::string> paths;      ///< Of those that its ranks are to load.
  std::vector<GpuLibraryKind> copies;  ///< Those that it is to receive first.
  std::vector<HostCheck> checks;
};

/// For each host that runs GPU ranks. NCCL refuses peers of another version, so all get one that all have. cuBLASLt
/// only adds speed, and any will do.
std::vector<LibraryChoice> choose_libraries(std::span<const LibraryHost> hosts, int cuda_version, bool needs_nccl,
                                            bool may_copy);

}  // namespace lockstep
