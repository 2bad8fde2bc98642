#include "engine/cluster/bundle/bundle.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <sstream>

#include <gnu/libc-version.h>
#include <xxhash.h>

#include "engine/api/cuda_backends.h"
#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/cluster/protocol/node_command.h"
#include "engine/os/files.h"
#include "engine/os/subprocess.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Libraries = std::map<std::string, fs::path>;  // By the name under which they are loaded.

constexpr size_t kMaxBundledFileBytes = size_t{2} << 30;
constexpr size_t kMaxManifestBytes = size_t{1} << 20;
constexpr const char* kManifest = "manifest";
constexpr const char* kManifestFormat = "lockstep-bundle-1";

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

void add_content(Bundle& bundle, const std::string& path, const std::string& content) {
  bundle.files.push_back({path, bundle.content.size(), content.size()});
  bundle.content += content;
}

void add_file(Bundle& bundle, const std::string& path, const fs::path& source) {
  add_content(bundle, path, read_file(source, kMaxBundledFileBytes));
}

// Those that it lacks, less glibc's.
void add_libraries(Bundle& bundle, const Libraries& libraries) {
  for (const auto& [name, source] : libraries) {
    const std::string path = "lib/" + name;
    if (std::ranges::count(kGlibc, name) == 0 && std::ranges::count(bundle.files, path, &BundleFile::path) == 0) {
      add_file(bundle, path, source);
    }
  }
}

int glibc_number() {
  const std::vector<std::string_view> parts = split_at(::gnu_get_libc_version(), '.');
  return parse_digits(parts.at(0)).value_or(0) * 1000 + parse_digits(parts.at(1)).value_or(0);
}

std::string manifest_of(const Bundle& bundle) {
  std::string text = fmt::format("{} {} {} {}\n", kManifestFormat, bundle.glibc, bundle.core_bytes, bundle.loader);
  for (const BundleFile& file : bundle.files) text += file.path + "\n";
  return text;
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
  for (const auto& [major, backend] : cuda_backend_files(node_program.parent_path().parent_path() / "lib")) {
    libraries.emplace(backend.filename(), backend);
    add_dependencies(libraries, backend, cancel);
  }

  Bundle bundle{.glibc = glibc_number()};
  add_file(bundle, fmt::format("bin/{}", kNodeName), node_program);
  add_libraries(bundle, libraries);
  bundle.core_bytes = bundle.content.size();
  if (const fs::path terminal = node_program.parent_path() / "lockstep"; fs::exists(terminal)) {
    add_file(bundle, "bin/lockstep", terminal);
    add_dependencies(libraries, terminal, cancel);
    add_libraries(bundle, libraries);
  }
  bundle.loader = "glibc" / loader.filename();
  add_file(bundle, bundle.loader, loader);
  for (const std::string_view name : kGlibc) {
    const fs::path path = libraries.at("libc.so.6").parent_path() / name;
    if (fs::exists(path)) add_file(bundle, fmt::format("glibc/{}", name), path);
  }
  return bundle;
}

// On a host, ldd would name that host's glibc, or fail.
Bundle read_installed(const fs::path& folder) {
  std::istringstream manifest(read_file(folder / kManifest, kMaxManifestBytes));
  Bundle bundle;
  std::string format;
  if (!(manifest >> format >> bundle.glibc >> bundle.core_bytes >> bundle.loader) || format != kManifestFormat) {
    throw environment_error("The bundle in {} is damaged. Delete that folder, and launch again.", folder.string());
  }
  for (std::string path; manifest >> path;) add_file(bundle, path, folder / path);
  return bundle;
}

Bundle make_bundle(const fs::path& node_program, const Cancellation& cancel) {
  const std::optional<fs::path> folder = bundle_folder_of(node_program);
  Bundle bundle = folder && fs::exists(*folder / kManifest) ? read_installed(*folder) : gather(node_program, cancel);
  add_content(bundle, kManifest, manifest_of(bundle));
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
  if (!bundle) in_use[program] = bundle = std::make_shared<const Bundle>(make_bundle(program, cancel));
  return bundle;
}

}  // namespace lockstep
