#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "engine/cluster/waiting.h"

namespace lockstep {

struct BundleFile {
  std::string path;  ///< Within the bundle.
  size_t offset = 0;
  size_t size = 0;
};

/// All that a host needs to run the node: bin/lockstep-node, its libraries in lib/, and for hosts with an older glibc
/// than ours, the loader and glibc in glibc/.
struct Bundle {
  std::string name;  ///< "node-" and a hash of all paths and contents.
  std::string content;
  std::vector<BundleFile> files;  ///< In the order of `content`, glibc's last.
  size_t glibc_offset = 0;
  std::string loader;  ///< Its path.
};

/// Gathers the bundle of a node program. Hosts that are launched together share one copy.
std::shared_ptr<const Bundle> load_bundle(const std::filesystem::path& node_program, const Cancellation& cancel);

}  // namespace lockstep
