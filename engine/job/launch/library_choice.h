#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/base/setting.h"
#include "engine/cluster/protocol/host_facts.h"
#include "engine/cluster/protocol/host_reports.h"

namespace lockstep {

struct LibraryHost {
  std::string name;
  std::vector<int> backends;  ///< The CUDA versions of those that it can run, the newest first. Never empty.
  std::vector<GpuLibrary> libraries;
  std::vector<LibraryFailure> failures;
  int capability = 0;    ///< Of the newest card that runs a rank.
  bool gathers = false;  ///< It has a stage of several ranks.
};

struct LibraryChoice {
  int cuda_major = 0;                  ///< Of the back end that its ranks are to load.
  std::vector<std::string> paths;      ///< Of the libraries that go with that.
  std::vector<GpuLibraryKind> copies;  ///< Those that it is to receive first.
  std::vector<HostCheck> checks;
  bool encrypts = false;  ///< Its NCCL does, and is of the same version as all others.
};

/// For each host that runs GPU ranks. Two compilers need not round alike, so all get one back end where that can work:
/// the one for which they have the libraries, or else the newest. NCCL refuses peers of another version, so all get the
/// newest that all have and that runs on their cards. Unless a stage spans hosts, they may also differ in it, as they
/// may in cuBLASLt, which only adds speed.
std::vector<LibraryChoice> choose_libraries(std::span<const LibraryHost> hosts, bool spans_hosts, bool may_copy);

/// The variables that make a host's ranks load the libraries at these paths.
std::vector<Setting> library_settings(std::span<const std::string> paths, const HostFacts& facts);

}  // namespace lockstep
