#include "engine/cluster/agent/trial_rank.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "engine/cluster/agent/known_traffic.h"
#include "engine/diagnosis/selftest/selftest.h"
#include "engine/inference/backend/peer_lost.h"
#include "engine/inference/links/rank_links.h"
#include "engine/inference/planner/rank_shard.h"
#include "engine/inference/runtime/health/device_rates.h"
#include "engine/os/log.h"

namespace lockstep {
namespace {

void run_selftest(const RankSpec& spec, const RankParts& parts, TrialReport& report) {
  const DeviceInfo& device = spec.plan.ranks[spec.rank].device;
  const auto make_backend = [&](const WorkLimits& limits, Recorder& recorder) {
    return parts.make_backend({.device = device, .limits = limits, .threads = spec.threads}, recorder);
  };
  for (const DType type : {DType::Float32, DType::BFloat16, DType::Float16}) {
    selftest::check_kernels(make_backend, device.kind, type, [&](const selftest::Check& check) {
      ++report.kernel_checks;
      if (check.failure)
        report.failed_checks.push_back(fmt::format("{} in {}: {}", check.name, to_string(type), *check.failure));
    });
  }
}

}  // namespace

void run_trial_rank(const RankSpec& spec, const RankParts& parts, Recorder& recorder, RankLink& link,
                    const std::function<void(const TrialReport&)>& report) {
  const TrialTasks tasks = spec.trial.value();
  const bool is_first = first_rank_on_device(spec.plan, spec.rank) == spec.rank;
  TrialReport found{spec.rank};
  if (tasks.checks_kernels && is_first) run_selftest(spec, parts, found);

  WorkLimits limits = limits_for_measuring();
  limits.stage_bytes = KnownTraffic::stage_bytes();
  const BackendSetup setup = backend_setup(spec, limits);
  const std::unique_ptr<Backend> backend = parts.make_backend(setup, recorder);
  KnownTraffic traffic(*backend, recorder, setup.topology);
  std::optional<RankLinks> links;
  try {
    recorder.set_phase(RankPhase::Joining);
    backend->join(link, links.emplace(setup, spec.access, link, *backend));
    recorder.set_phase(RankPhase::Running);
    traffic.pass_through_stages();
    found.gather = traffic.time_gathers();
    // CPU ranks have cores of their own, and are measured side by side, as they will work.
    if (tasks.measures && (is_first || setup.device.kind == DeviceKind::Cpu)) {
      found.device = measure_rates(*backend, setup.device.free_bytes / ranks_on_device(spec.plan, spec.rank) / 4);
    }
    report(found);
  } catch (const PeerLost& lost) {
    recorder.set_phase(RankPhase::Halted);
    log_error(fmt::format("Halted: {}", lost.what()));
  }
  while (!link.closed()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
}

}  // namespace lockstep
