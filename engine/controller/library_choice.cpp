#include "engine/controller/library_choice.h"

#include <algorithm>
#include <optional>

#include "engine/agent/gpu_libraries.h"

namespace lockstep {
namespace {

const GpuLibrary* find(const LibraryHost& host, GpuLibraryKind kind, std::optional<int> version = std::nullopt) {
  const auto found = std::ranges::find_if(host.libraries, [&](const GpuLibrary& library) {
    return library.kind == kind && library.version == version.value_or(library.version);
  });
  return found != host.libraries.end() ? &*found : nullptr;
}

std::optional<int> common_nccl(std::span<const LibraryHost> hosts) {
  for (const GpuLibrary& library : hosts.front().libraries) {
    const auto has_it = [&](const LibraryHost& host) { return find(host, library.kind, library.version) != nullptr; };
    if (library.kind == GpuLibraryKind::Nccl && std::ranges::all_of(hosts, has_it)) return library.version;
  }
  return std::nullopt;
}

HostCheck passed(const LibraryHost& host, const GpuLibrary& library) {
  return {host.name, "libraries", CheckOutcome::Passed, fmt::format("{} in {}.", describe(library), library.path)};
}

HostCheck missing(const LibraryHost& host, GpuLibraryKind kind, int cuda_version, CheckOutcome outcome,
                  std::string_view consequence) {
  return {host.name, "libraries", outcome,
          fmt::format("There is no {} in the system, a CUDA toolkit or a Python environment, {}.",
                      library_file(kind, cuda_version), consequence),
          fmt::format("Add --copy-libraries to send this computer's, run 'pip install --user {}' there, or name its "
                      "folder with env=LOCKSTEP_LIBRARY_PATH=… in the hostfile.",
                      wheel_of(kind, cuda_version))};
}

// Why a host has no NCCL that all share, or else the one that it has.
HostCheck judge_nccl(std::span<const LibraryHost> hosts, const LibraryHost& host, int cuda_version) {
  const GpuLibrary* own = find(host, GpuLibraryKind::Nccl);
  if (own == nullptr) {
    return missing(host, GpuLibraryKind::Nccl, cuda_version, CheckOutcome::Failed, "and several GPU ranks need NCCL");
  }
  for (const LibraryHost& other : hosts) {
    const GpuLibrary* theirs = find(other, GpuLibraryKind::Nccl);
    if (theirs == nullptr || find(other, GpuLibraryKind::Nccl, own->version) != nullptr) continue;
    return {host.name, "libraries", CheckOutcome::Failed,
            fmt::format("{} has {}, and {} has {}. All hosts need the same.", host.name, describe(*own), other.name,
                        describe(*theirs)),
            "Add --copy-libraries to send this computer's to all of them."};
  }
  return passed(host, *own);
}

}  // namespace

std::vector<LibraryChoice> choose_libraries(std::span<const LibraryHost> hosts, int cuda_version, bool needs_nccl,
                                            bool may_copy) {
  std::vector<LibraryChoice> choices;
  for (const LibraryHost& host : hosts) {
    LibraryChoice& choice = choices.emplace_back();
    const auto take = [&](const GpuLibrary& library) {
      choice.paths.push_back(library.path);
      choice.checks.push_back(passed(host, library));
    };
    if (const std::optional<int> version = common_nccl(hosts)) {
      take(*find(host, GpuLibraryKind::Nccl, version));
    } else if (needs_nccl && may_copy) {
      choice.copies.push_back(GpuLibraryKind::Nccl);
    } else if (needs_nccl) {
      choice.checks.push_back(judge_nccl(hosts, host, cuda_version));
    }
    if (const GpuLibrary* cublas = find(host, GpuLibraryKind::Cublas)) {
      take(*cublas);
    } else if (may_copy) {
      choice.copies.push_back(GpuLibraryKind::Cublas);
    } else {
      choice.checks.push_back(missing(host, GpuLibraryKind::Cublas, cuda_version, CheckOutcome::Warning,
                                      "so long prompts are read slowly"));
    }
  }
  return choices;
}

}  // namespace lockstep
