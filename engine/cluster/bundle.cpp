#include "engine/cluster/bundle.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include <xxhash.h>

#include "engine/base/error.h"
#include "engine/base/files.h"
#include "engine/cluster/subprocess.h"
#include "engine/cluster/words.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Libraries = std::map<std::string, fs::path>;  // By the name under which they are loaded.

constexpr size_t kMaxFileBytes = size_t{2} << 30;

// These must match the loader. The driver and NCCL need some of them though the node does not.
constexpr std::array<std::string_view, 9> kGlibc{"libc.so.6",    "libm.so.6",      "libmvec.so.1",
                                                 "libdl.so.2",   "librt.so.1",     "libpthread.so.0",
                                                 "libutil.so.1", "libresolv.so.2", "libanl.so.1"};

// These go with the host's driver, or are found there.
bool belongs_to_host(std::string_view name) {
  constexpr std::array<std::string_view, 4> kPrefixes{"libcuda.so", "libnvidia-", "libnccl", "libcublas"};
  return std::ranges::any_of(kPrefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
}

// Adds all that `binary` needs, directly or not, and returns its loader.
fs::path add_dependencies(Libraries& libraries, const fs::path& binary, const Cancellation& cancel) {
  const CommandOutput listing = run_program({"ldd", binary.string()}, cancel);
  if (!listing.ending || !listing.ending->succeeded) {
    throw environment_error("Cannot list the libraries of {}: {}", binary.string(), last_line(listing.errors));
  }
  fs::path loader;
  for (const std::string_view text : split_at(listing.out, '\n')) {
    // "libm.so.6 => /lib/libm.so.6 (0x7f…)", or "/lib64/ld-linux-x86-64.so.2 (0x7f…)"
    const std::string_view line = trim_blanks(text.substr(0, text.rfind(" (0x")));
    const size_t arrow = line.find(" => ");
    const fs::path name = line.substr(0, arrow);
    if (name.filename().native().starts_with("ld-")) {
      loader = name;
    } else if (arrow != std::string_view::npos && !belongs_to_host(name.native())) {
      const fs::path path = line.substr(arrow + 4);
      if (!path.is_absolute())
        throw environment_error("{} needs {}, which is missing.", binary.string(), name.string());
      libraries.emplace(name.filename(), path);
    }
  }
  return loader;
}

void add_file(Bundle& bundle, const std::string& path, const fs::path& source) {
  const std::string content = read_file(source, kMaxFileBytes);
  bundle.files.push_back({path, bundle.content.size(), content.size()});
  bundle.content += content;
}

std::string name_of(const Bundle& bundle) {
  std::string listing;
  for (const BundleFile& file : bundle.files) listing += fmt::format("{} {}\n", file.path, file.size);
  const XXH128_hash_t hash =
      XXH3_128bits_withSeed(bundle.content.data(), bundle.content.size(), XXH3_64bits(listing.data(), listing.size()));
  return fmt::format("node-{:016x}{:016x}", hash.high64, hash.low64);
}

Bundle gather(const fs::path& node_program, const Cancellation& cancel) {
  Libraries libraries;
  const fs::path loader = add_dependencies(libraries, node_program, cancel);
  if (loader.empty() || !libraries.contains("libc.so.6")) {
    throw environment_error("{} is not linked with glibc's shared libraries.", node_program.string());
  }
  const fs::path cuda = node_program.parent_path().parent_path() / "lib/liblockstep-cuda.so";
  if (fs::exists(cuda)) {
    libraries.emplace(cuda.filename(), cuda);
    add_dependencies(libraries, cuda, cancel);
  }

  Bundle bundle;
  add_file(bundle, "bin/lockstep-node", node_program);
  for (const auto& [name, path] : libraries) {
    if (std::ranges::find(kGlibc, name) == kGlibc.end()) add_file(bundle, "lib/" + name, path);
  }
  bundle.glibc_offset = bundle.content.size();
  bundle.loader = "glibc" / loader.filename();
  add_file(bundle, bundle.loader, loader);
  for (const std::string_view name : kGlibc) {
    const fs::path path = libraries.at("libc.so.6").parent_path() / name;
    if (fs::exists(path)) add_file(bundle, fmt::format("glibc/{}", name), path);
  }
  bundle.name = name_of(bundle);
  return bundle;
}

}  // namespace

std::shared_ptr<const Bundle> load_bundle(const fs::path& node_program, const Cancellation& cancel) {
  std::error_code failure;
  const fs::path program = fs::canonical(node_program, failure);
  if (failure)
    throw environment_error("Cannot find the node program {}: {}.", node_program.string(), failure.message());

  static std::mutex mutex;
  static std::map<fs::path, std::weak_ptr<const Bundle>> in_use;
  const std::lock_guard lock(mutex);
  std::shared_ptr<const Bundle> bundle = in_use[program].lock();
  if (!bundle) in_use[program] = bundle = std::make_shared<const Bundle>(gather(program, cancel));
  return bundle;
}

}  // namespace lockstep
