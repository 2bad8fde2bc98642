#include "engine/inference/runtime/rank.h"

#include <cstdio>
#include <thread>

#include "engine/base/units.h"
#include "engine/inference/backend/peer_lost.h"
#include "engine/inference/planner/rank_shard.h"
#include "engine/inference/runtime/leader.h"
#include "engine/inference/runtime/speculation/lookup_drafter.h"
#include "engine/inference/runtime/speculation/model_drafter.h"
#include "engine/inference/runtime/step_plan.h"
#include "engine/os/log.h"

namespace lockstep {
namespace {

constexpr std::chrono::milliseconds kHeartbeatPeriod{50};

std::jthread start_heartbeat(Recorder& recorder) {
  return std::jthread([&recorder](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      recorder.add(Gauge::Heartbeat, 1);
      std::this_thread::sleep_for(kHeartbeatPeriod);
    }
  });
}

/// Returns false if it had to stop early, because a check failed.
bool follow(const JobPlan& job, Worker& worker, Recorder& recorder, RankLink& link) {
  StepPlanCodec codec(static_cast<int>(job.stages.size()));
  while (true) {
    recorder.set_phase(RankPhase::Idle);
    if (!worker.check_device()) return false;
    const std::optional<std::string> encoded = worker.links()->receive_plan(worker.next_check());
    if (!encoded) continue;
    const std::optional<StepPlan> plan = codec.decode(*encoded);
    if (!plan) return true;
    if (!worker.run(plan->batch, plan->trace)) return false;
    if (plan->trace != TraceLevel::None) link.report({worker.take_trace()});
  }
}

/// Null if the job does not speculate.
std::unique_ptr<Drafter> make_drafter(const JobPlan& plan, const RankParts& parts, Worker& worker) {
  if (plan.engine.draft == DraftKind::None) return nullptr;
  if (parts.make_drafter) return parts.make_drafter();
  if (DraftRunner* runner = worker.draft_runner()) return std::make_unique<ModelDrafter>(*runner, plan);
  return std::make_unique<LookupDrafter>();
}

std::optional<std::string> describe_unlike(const JobPlan& plan, const std::vector<int>& unlike) {
  if (unlike.empty()) return std::nullopt;
  return fmt::format(
      "This job is not exact: {} {} ({}) {} differently from rank {} ({}). Its answers are sound, but another split "
      "may give other bits.",
      unlike.size() == 1 ? "rank" : "ranks", format_ranges(unlike), plan.ranks[unlike.front()].device.name,
      unlike.size() == 1 ? "rounds" : "round", plan.leader(), plan.ranks[plan.leader()].device.name);
}

void halt(Recorder& recorder, RankLink& link, std::string_view reason) {
  if (link.closed()) return;
  recorder.set_phase(RankPhase::Halted);
  log_error(fmt::format("Halted: {}", reason));
  while (!link.closed()) std::this_thread::sleep_for(kHeartbeatPeriod);
}

}  // namespace

BackendSetup backend_setup(const RankSpec& spec, const WorkLimits& limits) {
  return {.topology = spec.plan.topology(spec.rank),
          .device = spec.plan.ranks.at(spec.rank).device,
          .limits = limits,
          .shares_device = ranks_on_device(spec.plan, spec.rank) > 1,
          .threads = spec.threads,
          .gather_key = spec.encrypts_nccl ? spec.access.key : "",
          .drill = spec.drill && spec.drill->rank == spec.rank ? spec.drill : std::nullopt,
          .skips_recording = spec.plan.engine.skips_recording};
}

void run_rank(const RankSpec& spec, const RankParts& parts, Recorder& recorder, RankLink& link) {
  const std::jthread heartbeat = start_heartbeat(recorder);
  // Read first, so that a bad tokenizer is refused before a long load.
  std::optional<InputProcessor> processor;
  if (spec.rank == spec.plan.leader()) processor.emplace(spec.model_folder, spec.plan);

  // It outlives a halt, so that peers see this rank as waiting and not as gone.
  std::optional<Worker> worker;
  try {
    worker.emplace(spec, parts, recorder, link);
    recorder.set_phase(RankPhase::Idle);
    link.report_ready(processor
                          ? RankReady{processor->tokenizer() != nullptr, processor->has_chat_template(),
                                      describe_unlike(spec.plan, worker->unlike_ranks()), processor->config().notes}
                          : RankReady{});
    const bool healthy =
        processor
            ? Leader(spec.plan, *processor, *worker, recorder, link, make_drafter(spec.plan, parts, *worker)).serve()
            : follow(spec.plan, *worker, recorder, link);
    if (!healthy) halt(recorder, link, "a check of gathered data or of the device failed.");
  } catch (const PeerLost& lost) {
    halt(recorder, link, lost.what());
  }
}

}  // namespace lockstep
