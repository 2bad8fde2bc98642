#include "engine/cluster/agent/survey/gpu_libraries.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <fstream>
#include <limits>
#include <set>
#include <sstream>

#include <dlfcn.h>
#include <glob.h>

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
constexpr std::chrono::seconds kLoadTimeout{30};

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
  const std::vector<std::string> pinned = folders_of("LOCKSTEP_LIBRARY_PATH");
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

std::optional<GpuLibrary> try_to_load(GpuLibraryKind kind, int cuda_major, const std::string& path,
                                      std::vector<std::string> command) {
  command.insert(command.end(), {"library", path});
  StreamEnds output = make_output_pipe();
  ChildProcess child({.command = command, .descriptors = {-1, output.far.get(), -1}, .dies_with_parent = true});
  if (child.exit(kLoadTimeout).value_or(ExitStatus{}).code != 0) return std::nullopt;
  std::istringstream answer(read_available(output.near));
  GpuLibrary library{.kind = kind, .cuda_major = cuda_major};
  int built_with = 0;
  if (!std::getline(answer >> library.version >> built_with >> std::ws, library.path)) return std::nullopt;
  return built_with == 0 || built_with == cuda_major ? std::optional(library) : std::nullopt;
}

// NCCL has one file name for every CUDA and no call that tells which, but its banner reads "2.28.9+cuda13.0".
int cuda_major_in_banner(const fs::path& nccl) {
  std::ifstream file(nccl, std::ios::binary);
  const auto follows = [&](char letter) { return file.peek() == letter && file.ignore(); };
  while (file.ignore(std::numeric_limits<std::streamsize>::max(), '+').good()) {
    int major = 0;
    if (std::ranges::all_of(std::string_view("cuda"), follows) && std::isdigit(file.peek()) != 0 && file >> major) {
      return major;
    }
  }
  return 0;
}

}  // namespace

const char* name_of(GpuLibraryKind kind) { return kind == GpuLibraryKind::Nccl ? "NCCL" : "cuBLASLt"; }

std::string describe(const GpuLibrary& library) {
  const int version = library.version;
  return fmt::format("{} {}.{}.{}", name_of(library.kind), version / 10000, version / 100 % 100, version % 100);
}

std::string library_file(GpuLibraryKind kind, int cuda_major) {
  return kind == GpuLibraryKind::Nccl ? "libnccl.so.2" : fmt::format("libcublasLt.so.{}", cuda_major);
}

std::string wheel_of(GpuLibraryKind kind, int cuda_major) {
  if (kind == GpuLibraryKind::Nccl) return fmt::format("nvidia-nccl-cu{}", cuda_major);
  return cuda_major < 13 ? fmt::format("nvidia-cublas-cu{}", cuda_major)
                         : fmt::format("nvidia-cublas~={}.0", cuda_major);
}

std::vector<GpuLibrary> find_gpu_libraries(GpuLibraryKind kind, int cuda_major, bool every,
                                           const std::vector<std::string>& node_command) {
  std::vector<GpuLibrary> found;
  for (const std::string& path : candidates(library_file(kind, cuda_major))) {
    const std::optional<GpuLibrary> library = try_to_load(kind, cuda_major, path, node_command);
    if (library && std::ranges::count(found, library->version, &GpuLibrary::version) == 0) found.push_back(*library);
    if (!found.empty() && !every) break;
  }
  return found;
}

void print_library(const std::string& path) {
  const SharedLibrary library({path}, path);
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
  fmt::print("{} {} {}\n", version, nccl ? cuda_major_in_banner(origin.dli_fname) : 0,
             fs::absolute(origin.dli_fname).string());
}

}  // namespace lockstep
