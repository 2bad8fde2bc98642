#include "engine/job/launch/library_choice.h"

#include <algorithm>
#include <optional>
#include <tuple>

#include <fmt/format.h>

#include "engine/api/cuda_backends.h"
#include "engine/cluster/agent/survey/gpu_libraries.h"

namespace lockstep {
namespace {

/// A host with one of its back ends.
struct Pick {
  const LibraryHost* host;
  int backend;

  const GpuLibrary* find(GpuLibraryKind kind, std::optional<int> version = std::nullopt) const {
    const auto found = std::ranges::find_if(host->libraries, [&](const GpuLibrary& library) {
      return library.kind == kind && library.cuda_major == cuda_major(backend) &&
             library.version == version.value_or(library.version) && !why_too_old(library, host->capability);
    });
    return found != host->libraries.end() ? &*found : nullptr;
  }

  /// Why others that the host has are of no use.
  std::string skipped(GpuLibraryKind kind) const {
    std::vector<std::string> reasons;
    for (const GpuLibrary& library : host->libraries) {
      if (library.kind != kind || library.cuda_major != cuda_major(backend)) continue;
      if (const auto reason = why_too_old(library, host->capability)) reasons.push_back(*reason);
    }
    for (const LibraryFailure& failure : host->failures) {
      if (failure.kind == kind && failure.cuda_major == cuda_major(backend)) reasons.push_back(failure.cause);
    }
    return reasons.empty() ? "" : fmt::format(" Skipped: {}.", fmt::join(reasons, "; "));
  }
};

/// One for each host.
using Picks = std::vector<Pick>;

bool runs(const LibraryHost& host, int backend) { return std::ranges::count(host.backends, backend) > 0; }

bool is_uniform(const Picks& picks) {
  return std::ranges::count(picks, picks.front().backend, &Pick::backend) == std::ssize(picks);
}

std::optional<int> common_nccl(const Picks& picks) {
  for (const GpuLibrary& library : picks.front().host->libraries) {
    const auto has_it = [&](const Pick& pick) { return pick.find(GpuLibraryKind::Nccl, library.version) != nullptr; };
    if (library.kind == GpuLibraryKind::Nccl && std::ranges::all_of(picks, has_it)) return library.version;
  }
  return std::nullopt;
}

/// Of two that are equal, the one with the newer back end comes first, and wins.
auto merit(const Picks& picks, bool spans_hosts, bool may_copy) {
  const auto hosts_with = [&](GpuLibraryKind kind) {
    return std::ranges::count_if(picks, [&](const Pick& pick) { return pick.find(kind) != nullptr; });
  };
  const bool uniform = is_uniform(picks);
  const auto lacking_nccl = std::ranges::count_if(picks, [&](const Pick& pick) {
    return (spans_hosts || pick.host->gathers) && pick.find(GpuLibraryKind::Nccl) == nullptr;
  });
  const bool runs_now = spans_hosts ? common_nccl(picks).has_value() : lacking_nccl == 0;
  return std::tuple(runs_now || (may_copy && uniform), uniform, runs_now, -lacking_nccl,
                    hosts_with(GpuLibraryKind::Cublas));
}

Picks pick_backends(std::span<const LibraryHost> hosts, bool spans_hosts, bool may_copy) {
  std::vector<Picks> candidates;
  for (const int backend : hosts.front().backends) {
    if (!std::ranges::all_of(hosts, [&](const LibraryHost& host) { return runs(host, backend); })) continue;
    Picks& alike = candidates.emplace_back();
    for (const LibraryHost& host : hosts) alike.push_back({&host, backend});
  }
  if (hosts.size() > 1) {
    Picks& own_best = candidates.emplace_back();
    for (const LibraryHost& host : hosts) own_best.push_back(pick_backends({&host, 1}, spans_hosts, may_copy).front());
  }
  return *std::ranges::max_element(candidates, {},
                                   [&](const Picks& picks) { return merit(picks, spans_hosts, may_copy); });
}

HostCheck check_backend(const Picks& picks, const Pick& pick) {
  const int newest = pick.host->backends.front();
  HostCheck check{pick.host->name, "backend", CheckOutcome::Passed,
                  fmt::format("Ranks use the back end that was built with CUDA {}", format_cuda_version(pick.backend))};
  const auto unlike = std::ranges::find_if(picks, [&](const Pick& other) { return other.backend != pick.backend; });
  const auto older = std::ranges::find_if(picks, [&](const Pick& other) { return !runs(*other.host, newest); });
  if (unlike != picks.end()) {
    check.outcome = CheckOutcome::Warning;
    check.detail +=
        fmt::format(", and those on {} the one with {}, so answers may differ from one host's in their last bits",
                    unlike->host->name, format_cuda_version(unlike->backend));
    check.remedy = fmt::format(
        "For one back end on all hosts, give them NCCL for CUDA {}, as --copy-libraries does, and do not set {} host "
        "by host.",
        cuda_major(std::min(pick.backend, unlike->backend)), kCudaBackendVariable);
  } else if (older != picks.end()) {
    check.detail += fmt::format(", as {} cannot use the one for CUDA {}", older->host->name, cuda_major(newest));
  } else if (pick.backend != newest) {
    check.detail += fmt::format(", as libraries for CUDA {} are missing", cuda_major(newest));
  }
  check.detail += '.';
  return check;
}

HostCheck passed(const Pick& pick, const GpuLibrary& library) {
  return {pick.host->name, "libraries", CheckOutcome::Passed,
          fmt::format("{} in {}.{}", describe(library), library.path, pick.skipped(library.kind))};
}

HostCheck missing(const Pick& pick, GpuLibraryKind kind, CheckOutcome outcome, std::string_view consequence) {
  const int major = cuda_major(pick.backend);
  const std::string skipped = pick.skipped(kind);
  return {pick.host->name, "libraries", outcome,
          fmt::format("There is no {}{} for CUDA {} in the system, a CUDA toolkit or a Python environment, {}.{}",
                      skipped.empty() ? "" : "usable ", library_file(kind, major), major, consequence, skipped),
          fmt::format("Add --copy-libraries to send this computer's, run 'pip install --user -U {}' there, or name its "
                      "folder with env=LOCKSTEP_LIBRARY_PATH=… in the hostfile.",
                      wheel_of(kind, major))};
}

// Why a host has no NCCL that all share, or else the one that it has.
HostCheck judge_nccl(const Picks& picks, const Pick& pick) {
  const GpuLibrary* own = pick.find(GpuLibraryKind::Nccl);
  if (own == nullptr)
    return missing(pick, GpuLibraryKind::Nccl, CheckOutcome::Failed, "and a stage of several GPUs needs NCCL");
  for (const Pick& other : picks) {
    const GpuLibrary* theirs = other.find(GpuLibraryKind::Nccl);
    if (theirs == nullptr || other.find(GpuLibraryKind::Nccl, own->version) != nullptr) continue;
    return {pick.host->name, "libraries", CheckOutcome::Failed,
            fmt::format("{} has {}, and {} has {}. The hosts of a stage need the same.{}", pick.host->name,
                        describe(*own), other.host->name, describe(*theirs), pick.skipped(GpuLibraryKind::Nccl)),
            "Add --copy-libraries to send this computer's to all of them."};
  }
  return passed(pick, *own);
}

}  // namespace

std::vector<LibraryChoice> choose_libraries(std::span<const LibraryHost> hosts, bool spans_hosts, bool may_copy) {
  if (hosts.empty()) return {};
  const Picks picks = pick_backends(hosts, spans_hosts, may_copy);
  const std::optional<int> nccl = common_nccl(picks);
  const bool copies = may_copy && is_uniform(picks);  // All get the same files.
  std::vector<LibraryChoice> choices;
  for (const Pick& pick : picks) {
    LibraryChoice& choice = choices.emplace_back(
        LibraryChoice{.cuda_major = cuda_major(pick.backend), .checks = {check_backend(picks, pick)}});
    const auto take = [&](const GpuLibrary& library) {
      choice.paths.push_back(library.path);
      choice.checks.push_back(passed(pick, library));
    };
    const bool needs_nccl = spans_hosts || pick.host->gathers;
    if (const GpuLibrary* own = pick.find(GpuLibraryKind::Nccl, nccl); own != nullptr && (nccl || !spans_hosts)) {
      take(*own);
      choice.encrypts = nccl && own->encrypts;
    } else if (needs_nccl && copies) {
      choice.copies.push_back(GpuLibraryKind::Nccl);
    } else if (needs_nccl) {
      choice.checks.push_back(judge_nccl(picks, pick));
    }
    if (const GpuLibrary* cublas = pick.find(GpuLibraryKind::Cublas)) {
      take(*cublas);
    } else if (copies) {
      choice.copies.push_back(GpuLibraryKind::Cublas);
    } else {
      choice.checks.push_back(
          missing(pick, GpuLibraryKind::Cublas, CheckOutcome::Warning, "so long prompts are read slowly"));
    }
  }
  return choices;
}

std::vector<Setting> library_settings(std::span<const std::string> paths, const HostFacts& facts) {
  std::vector<Setting> settings{{"LOCKSTEP_GPU_LIBRARIES", fmt::format("{}", fmt::join(paths, "\n"))}};
  for (const std::string& path : paths) {
    const auto library = std::ranges::find(facts.libraries, path, &GpuLibrary::path);
    if (library == facts.libraries.end() || library->cxx_runtime.empty()) continue;
    // Once a process has one libstdc++, a library that needs a newer one cannot load.
    settings.push_back({"LOCKSTEP_CXX_RUNTIME", fmt::format("{}", fmt::join(library->cxx_runtime, ":"))});
    settings.push_back(shell_setting("LD_PRELOAD", "${LD_PRELOAD:+$LD_PRELOAD:}$LOCKSTEP_CXX_RUNTIME"));
    break;
  }
  return settings;
}

}  // namespace lockstep
