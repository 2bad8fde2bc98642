#include "engine/cluster/agent/survey/gpu_libraries.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <fstream>
#include <limits>
#include <set>
#include <sstream>
#include <tuple>

#include <dlfcn.h>
#include <fmt/format.h>
#include <glob.h>

#include "engine/api/cuda_backends.h"
#include "engine/base/strings.h"
#include "engine/cluster/agent/file_receiver.h"
#include "engine/os/files.h"
#include "engine/os/folders.h"
#include "engine/os/process.h"
#include "engine/os/shared_library.h"
#include "engine/os/stream_ends.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxCandidates = 32;
constexpr int kFirstNcclWithTls = 23200;
constexpr std::chrono::seconds kLoadTimeout{30};
constexpr const char* kPinnedFolders = "LOCKSTEP_LIBRARY_PATH";

/// The oldest build of a library that runs on cards from a compute capability on.
struct OldestBuild {
  GpuLibraryKind kind;
  int capability;
  int version;
  int built_with;
};

// The strictest come first.
constexpr auto kOldestBuilds = std::to_array<OldestBuild>({
    {GpuLibraryKind::Nccl, 100, 22605, 12080},  // Earlier ones have no code for Blackwell, or fault on large messages.
    {GpuLibraryKind::Nccl, 0, 21300, 0},        // The first with ncclGetLastError().
    {GpuLibraryKind::Cublas, 100, 120800, 0},
});

std::string format_library_version(int version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

std::vector<std::string> folders_of(const char* variable) {
  std::vector<std::string> folders;
  std::istringstream list(environment_variable(variable).value_or(""));
  for (std::string folder; std::getline(list, folder, ':');) {
    if (!folder.empty()) folders.push_back(folder);
  }
  return folders;
}

// `pattern` follows `folder`, which is taken as it stands.
void add_matches(std::vector<std::string>& paths, const std::string& folder, const std::string& pattern) {
  std::string literal;
  for (const char c : folder) {
    if (std::string_view("\\*?[]{},").find(c) != std::string_view::npos) literal += '\\';
    literal += c;
  }
  glob_t found{};
  if (::glob(fmt::format("{}/{}", literal, pattern).c_str(), GLOB_BRACE, nullptr, &found) == 0) {
    paths.insert(paths.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
  }
  ::globfree(&found);
}

std::vector<std::string> candidates(const std::string& file) {
  std::vector<std::string> paths;
  const std::vector<std::string> pinned = folders_of(kPinnedFolders);
  for (const std::string& folder : pinned.empty() ? folders_of("LD_LIBRARY_PATH") : pinned)
    add_matches(paths, folder, file);
  if (pinned.empty()) paths.push_back(file);  // The loader knows the system's folders.
  add_matches(paths, artifact_folder(Artifact::Nccl), "*/" + file);
  if (!pinned.empty()) return paths;

  // Below the root of a toolkit, a conda environment or a Python environment.
  const std::string within = "{lib64,lib,lib*/python3*/*-packages/nvidia/*/lib}/" + file;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"}) {
    for (const std::string& root : folders_of(variable)) add_matches(paths, root, within);
  }
  add_matches(paths, "", "{usr/local/cuda*,opt/cuda,usr/local,usr}/" + within);
  for (const std::string& programs : folders_of("PATH")) add_matches(paths, fs::path(programs).parent_path(), within);
  add_matches(paths, home_folder(),
              "{.local,.venv,*,*/.venv,*/venv,*/envs/*,.conda/envs/*,.virtualenvs/*,.pyenv/versions/*}/" + within);
  add_matches(paths, "/opt", "{*,*/envs/*}/" + within);

  std::set<fs::path> seen;
  std::erase_if(paths, [&](const std::string& path) {
    std::error_code absent;
    return path != file && !seen.insert(fs::canonical(path, absent)).second;
  });
  paths.resize(std::min(paths.size(), kMaxCandidates));
  return paths;
}

struct ProbeOutcome {
  std::string out;
  std::optional<std::string> failure;
};

ProbeOutcome run_probe(const std::vector<std::string>& command, const ChildProcess::Environment& environment) {
  StreamEnds out = make_output_pipe();
  StreamEnds errors = make_output_pipe();
  ChildProcess child({.command = command,
                      .descriptors = {-1, out.far.get(), errors.far.get()},
                      .environment = environment,
                      .dies_with_parent = true});
  const std::optional<ExitStatus> status = child.exit(kLoadTimeout);
  if (!status) return {.failure = fmt::format("it did not finish within {} s", kLoadTimeout.count())};
  if (status->signal) return {.failure = fmt::format("it crashed with signal {}", *status->signal)};
  if (status->code != 0) return {.failure = last_line(read_available(errors.near))};
  return {read_available(out.near)};
}

// The one that the loader would give it in a program that brings none, such as a conda environment's or the system's.
std::vector<std::string> own_cxx_runtime(const std::string& library) {
  const ProbeOutcome listing = run_probe({"/bin/sh"}, {{"LD_TRACE_LOADED_OBJECTS", "1"}, {"LD_PRELOAD", library}});
  std::vector<std::string> paths;
  std::istringstream lines(listing.out);
  for (std::string line; std::getline(lines, line);) {
    std::string name;
    std::string arrow;
    std::string path;
    std::istringstream(line) >> name >> arrow >> path;
    if ((name == "libstdc++.so.6" || name == "libgcc_s.so.1") && path.starts_with('/')) paths.push_back(path);
  }
  return paths;
}

void try_to_load(FoundLibraries& found, GpuLibrary library, const std::string& path, std::vector<std::string> command) {
  command.insert(command.end(), {"library", path});
  ProbeOutcome probe = run_probe(command, {});
  if (const std::optional<std::string> cause = probe.failure) {
    const bool is_absent = !path.starts_with('/') && cause->find(path + ": cannot open shared") != std::string::npos;
    if (is_absent) return;
    library.cxx_runtime = own_cxx_runtime(path);
    if (!library.cxx_runtime.empty()) {
      probe = run_probe(command, {{"LD_PRELOAD", fmt::format("{}", fmt::join(library.cxx_runtime, ":"))}});
    }
    if (probe.failure) {
      found.failures.push_back({library.kind, library.cuda_major, fmt::format("{} does not load ({})", path, *cause)});
      return;
    }
  }
  std::istringstream answer(probe.out);
  if (!std::getline(answer >> library.version >> library.built_with >> library.encrypts >> std::ws, library.path))
    return;
  const bool is_known = std::ranges::any_of(found.libraries, [&](const GpuLibrary& known) {
    return known.version == library.version && known.built_with == library.built_with &&
           known.encrypts == library.encrypts && known.cxx_runtime.size() <= library.cxx_runtime.size();
  });
  if (library.built_with > 0 && cuda_major(library.built_with) != library.cuda_major) {
    found.failures.push_back({library.kind, library.cuda_major,
                              fmt::format("{} is for CUDA {}", library.path, cuda_major(library.built_with))});
  } else if (!is_known) {
    found.libraries.push_back(std::move(library));
  }
}

// NCCL has one file name for every CUDA and no call that tells which, but its banner reads "2.28.9+cuda13.0".
int cuda_version_in_banner(const fs::path& nccl) {
  std::ifstream file(nccl, std::ios::binary);
  const auto follows = [&](char letter) { return file.peek() == letter && file.ignore(); };
  const auto digit_follows = [&] { return std::isdigit(file.peek()) != 0; };
  while (file.ignore(std::numeric_limits<std::streamsize>::max(), '+').good()) {
    int16_t major = 0;
    int16_t minor = 0;
    if (std::ranges::all_of(std::string_view("cuda"), follows) && digit_follows() && file >> major && follows('.') &&
        digit_follows() && file >> minor) {
      return 1000 * major + 10 * minor;
    }
  }
  return 0;
}

// TLS is an option of NCCL's build, which NVIDIA's own leave out. Those still take a key, and fail only once ranks
// connect, so its strings must tell.
bool is_built_with_tls(const fs::path& nccl) {
  std::ifstream file(nccl, std::ios::binary);
  for (std::string text; std::getline(file, text, '\0') && !text.starts_with("NCCL was built without TLS");) {
    if (text.starts_with("libssl.so")) return true;
  }
  return false;
}

}  // namespace

const char* name_of(GpuLibraryKind kind) { return kind == GpuLibraryKind::Nccl ? "NCCL" : "cuBLASLt"; }

std::string describe(const GpuLibrary& library) {
  return fmt::format("{} {}", name_of(library.kind), format_library_version(library.version));
}

std::string library_file(GpuLibraryKind kind, int cuda_major) {
  return kind == GpuLibraryKind::Nccl ? "libnccl.so.2" : fmt::format("libcublasLt.so.{}", cuda_major);
}

std::string wheel_of(GpuLibraryKind kind, int cuda_major) {
  if (kind == GpuLibraryKind::Nccl) return fmt::format("nvidia-nccl-cu{}", cuda_major);
  return cuda_major < 13 ? fmt::format("nvidia-cublas-cu{}", cuda_major)
                         : fmt::format("nvidia-cublas~={}.0", cuda_major);
}

std::optional<std::string> why_too_old(const GpuLibrary& library, int capability) {
  for (const OldestBuild& oldest : kOldestBuilds) {
    if (oldest.kind != library.kind || capability < oldest.capability) continue;
    const bool old_toolkit = library.built_with > 0 && library.built_with < oldest.built_with;
    if (library.version >= oldest.version && !old_toolkit) continue;
    return fmt::format(
        "{} is {}, and {} needs {} or later{}", library.path, describe(library),
        oldest.capability > 0 ? fmt::format("compute capability {}.{}", capability / 10, capability % 10) : "Lockstep",
        format_library_version(oldest.version),
        old_toolkit ? fmt::format(", built with CUDA {} or later", format_cuda_version(oldest.built_with)) : "");
  }
  return std::nullopt;
}

FoundLibraries find_gpu_libraries(GpuLibraryKind kind, int cuda_major, const std::vector<std::string>& node_command) {
  FoundLibraries found;
  for (const std::string& path : candidates(library_file(kind, cuda_major))) {
    try_to_load(found, {.kind = kind, .cuda_major = cuda_major}, path, node_command);
    if (kind == GpuLibraryKind::Cublas && !found.libraries.empty() &&
        !why_too_old(found.libraries.back(), std::numeric_limits<int>::max())) {
      break;
    }
  }
  if (folders_of(kPinnedFolders).empty()) {
    std::ranges::sort(found.libraries, std::greater(), [](const GpuLibrary& library) {
      return std::tuple(library.version, library.encrypts, library.built_with, library.cxx_runtime.empty());
    });
  }
  return found;
}

void print_library(const std::string& path) {
  const SharedLibrary library({path}, "it");
  int version = 0;
  void* function = nullptr;
  const bool nccl = fs::path(path).filename().native().starts_with("libnccl");
  if (nccl) {
    auto* get_version = library.function<int(int*)>("ncclGetVersion");
    get_version(&version);
    function = reinterpret_cast<void*>(get_version);
  } else {
    auto* get_version = library.function<size_t()>("cublasLtGetVersion");
    version = static_cast<int>(get_version());
    function = reinterpret_cast<void*>(get_version);
  }
  Dl_info origin{};
  if (::dladdr(function, &origin) == 0) throw environment_error("Cannot tell where {} lies.", path);
  fmt::print("{} {} {:d} {}\n", version, nccl ? cuda_version_in_banner(origin.dli_fname) : 0,
             nccl && version >= kFirstNcclWithTls && is_built_with_tls(origin.dli_fname),
             fs::absolute(origin.dli_fname).string());
}

}  // namespace lockstep
