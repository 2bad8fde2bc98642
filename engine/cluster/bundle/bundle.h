#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "engine/os/waiting.h"

namespace lockstep {

struct BundleFile {
  std::string path;  ///< Within the bundle.
  size_t offset = 0;
  size_t size = 0;
};

inline constexpr const char* kNodeName = "lockstep-node";

/// All that a host needs to run Lockstep. The core is bin/lockstep-node with its libraries in lib/. The rest goes only
/// where it is needed: bin/lockstep with its libraries, the loader and glibc in glibc/, and a manifest.
struct Bundle {
  std::string name;  ///< "node-" and a hash of all paths and contents.
  std::string content;
  std::vector<BundleFile> files;  ///< In the order of `content`, the core first.
  size_t core_bytes = 0;
  std::string loader;  ///< Its path.
  int glibc = 0;       ///< The oldest that needs no loader: 2036 for glibc 2.36.
};

/// Gathers the bundle of a node program, or reads the one that it is part of. Hosts that are launched together share
/// one copy.
std::shared_ptr<const Bundle> load_bundle(const std::filesystem::path& node_program, const Cancellation& cancel);

}  // namespace lockstep
