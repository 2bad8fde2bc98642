#include "engine/runtime/leader.h"

#include "engine/base/overloaded.h"
#include "engine/plan/rank_share.h"
#include "engine/runtime/step_plan.h"

namespace lockstep {

using namespace std::chrono_literals;

Leader::Leader(const JobPlan& plan, const Intake& intake, Worker& worker, Recorder& recorder, RankLink& link)
    : intake_(intake),
      worker_(worker),
      recorder_(recorder),
      link_(link),
      scheduler_({.pages = capacity_of(plan).pages(),
                  .max_sequences = plan.max_sequences,
                  .step_tokens = plan.step_tokens,
                  .uses_buckets = plan.ranks[plan.leader()].device.kind == DeviceKind::Cuda}) {}

bool Leader::serve() {
  while (!link_.closed()) {
    recorder_.set(Gauge::KvTokensUsed, scheduler_.cached_tokens());
    if (!scheduler_.has_work()) recorder_.set_phase(RankPhase::Idle);
    take_commands();
    if (scheduler_.has_work() && !step()) return false;
  }
  if (PlanChannel* plans = worker_.plans()) plans->send_to_followers(encode_last_plan());
  return true;
}

void Leader::take_commands() {
  const Overloaded handle{
      [&](const Request& request) { start(request); },
      [&](const CancelRequest& command) { cancel(command.request); },
      [&](const MeasureDevice&) { link_.report(DeviceSpeed{worker_.backend().measure_copy_speed()}); },
  };
  for (auto command = link_.next_command(scheduler_.has_work() ? 0ms : 50ms); command;
       command = link_.next_command(0ms)) {
    std::visit(handle, *command);
  }
}

void Leader::start(const Request& request) {
  const auto arrival = Generation::Clock::now();
  try {
    const auto task = std::make_shared<const Task>(intake_.accept(request));
    for (int sequence = 0; sequence < task->sequences; ++sequence) {
      generations_.try_emplace(next_id_, task, sequence, intake_.tokenizer(), arrival);
      scheduler_.add(next_id_++, task->prompt, task->max_length);
    }
  } catch (const Error& error) {
    fail({request.id, to_failure(error)});
  }
}

std::vector<SequenceId> Leader::sequences_of(RequestId request) const {
  std::vector<SequenceId> ids;
  for (const auto& [id, generation] : generations_) {
    if (generation.task().id == request) ids.push_back(id);
  }
  return ids;
}

void Leader::cancel(RequestId request) {
  for (const SequenceId id : sequences_of(request)) {
    if (TokenGenerated rest = generations_.at(id).cancel(); !rest.text.empty()) link_.report(std::move(rest));
    finish(id);
  }
}

void Leader::fail(RequestFailed failure) {
  for (const SequenceId id : sequences_of(failure.request)) {
    scheduler_.remove(id);
    generations_.erase(id);
  }
  link_.report(std::move(failure));
}

void Leader::finish(SequenceId id) {
  link_.report(generations_.at(id).take_result());
  scheduler_.remove(id);
  generations_.erase(id);
}

bool Leader::step() {
  const ScheduledStep step = scheduler_.next_step();
  recorder_.set_phase(RankPhase::Running);
  if (PlanChannel* plans = worker_.plans()) plans->send_to_followers(encode_step_plan(step.batch));
  if (!worker_.run(step.batch)) return false;

  const std::vector<LogitSummary> summaries = worker_.backend().logit_summaries();
  for (int segment = 0; segment < std::ssize(step.entries); ++segment) {
    // A failure earlier in this loop takes the request's other sequences with it.
    if (generations_.contains(step.entries[segment].sequence)) continue_sequence(step, segment, summaries[segment]);
  }
  return true;
}

void Leader::continue_sequence(const ScheduledStep& step, int segment, const LogitSummary& summary) {
  const ScheduledStep::Entry& entry = step.entries[segment];
  Generation& generation = generations_.at(entry.sequence);
  const Task& task = generation.task();
  if (!summary.finite) {
    const std::string message = fmt::format("The logits of step {} hold NaN or infinity.", step.batch.step);
    fail({task.id, {ErrorKind::Fault, message}, step.batch.step});
  } else if (!entry.needs_token) {
    link_.report(
        PrefillProgress{task.id, generation.sequence(), entry.cached_tokens, static_cast<int>(task.prompt.size())});
  } else {
    link_.report(generation.advance(summary, [&] { return worker_.fetch_logits(step.batch, segment); }));
    if (generation.ended()) {
      finish(entry.sequence);
    } else {
      scheduler_.append(entry.sequence, generation.last_token());
    }
  }
}

}  // namespace lockstep
