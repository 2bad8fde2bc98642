#include "engine/runtime/leader.h"

#include "engine/base/overloaded.h"
#include "engine/plan/rank_share.h"
#include "engine/runtime/step_plan.h"

namespace lockstep {

using namespace std::chrono_literals;

Leader::Leader(const JobPlan& plan, const Intake& intake, Worker& worker, Recorder& recorder, RankLink& link)
    : plan_(plan),
      intake_(intake),
      worker_(worker),
      recorder_(recorder),
      link_(link),
      scheduler_({.pages = capacity_of(plan).pages(),
                  .max_sequences = plan.max_sequences,
                  .step_tokens = plan.step_tokens,
                  .steps_in_flight = static_cast<int>(plan.stages.size()),
                  .uses_buckets = plan.ranks[plan.leader()].device.kind == DeviceKind::Cuda}) {}

bool Leader::serve() {
  // Earlier stages cannot end while they hold a step for later ones.
  while (!link_.closed() || !flights_.empty()) {
    recorder_.set(Gauge::KvTokensUsed, scheduler_.held_tokens());
    recorder_.set(Gauge::Preemptions, scheduler_.preemptions());
    if (!has_work()) recorder_.set_phase(RankPhase::Idle);
    take_commands();
    if (has_work() && !advance_pipeline()) return false;
  }
  if (PlanChannel* plans = worker_.plans())
    plans->send_to_followers(encode_last_plan(), {0, plan_.stages.back().ranks.end});
  return true;
}

void Leader::take_commands() {
  const Overloaded handle{
      [&](const Request& request) { start(request); },
      [&](const CancelRequest& command) { cancel(command.request); },
      [&](const MeasureDevice&) { link_.report(worker_.backend().measure_speed()); },
  };
  for (auto command = link_.next_command(has_work() ? 0ms : 50ms); command; command = link_.next_command(0ms)) {
    std::visit(handle, *command);
  }
}

void Leader::start(const Request& request) {
  const auto arrival = Generation::Clock::now();
  try {
    const auto task = std::make_shared<const Task>(intake_.accept(request));
    std::vector<BegunSequence> sequences = request.begun;
    for (int index = 0; request.begun.empty() && index < task->sequences; ++index) sequences.push_back({index});
    for (const BegunSequence& begun : sequences) {
      const SequenceId id = next_id_++;
      Generation& generation =
          generations_.try_emplace(id, task, begun.sequence, intake_.tokenizer(), arrival).first->second;
      generation.restore(begun.answer);
      if (generation.ended()) {
        link_.report(generation.take_result());
        generations_.erase(id);
      } else {
        scheduler_.add(id, generation.tokens());
      }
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

// Every step in flight moves on by one stage, a new one enters the first, and the leader works on the one that has
// reached the last. A stage is told of a step only once the steps before it can leave, so sending cannot deadlock.
bool Leader::advance_pipeline() {
  recorder_.set_phase(RankPhase::Running);
  PlanChannel* plans = worker_.plans();
  if (std::optional<ScheduledStep> step = link_.closed() ? std::nullopt : scheduler_.next_step(pacer_.tokens())) {
    std::string plan = plans != nullptr ? encode_step_plan(step->batch) : std::string();
    flights_.push_back({std::move(*step), std::move(plan)});
  }
  for (Flight& flight : flights_) {
    const Range ranks = plan_.stages[flight.stages_told++].ranks;
    if (plans != nullptr) plans->send_to_followers(flight.plan, ranks);
  }
  if (flights_.empty() || flights_.front().stages_told < plan_.stages.size()) return true;
  const bool healthy = run(flights_.front().step);
  flights_.pop_front();
  return healthy;
}

bool Leader::run(const ScheduledStep& step) {
  const auto start = std::chrono::steady_clock::now();
  if (!worker_.run(step.batch)) return false;
  const Pacer::Seconds time = std::chrono::steady_clock::now() - start;
  if (step.paced_tokens > 0) {
    pacer_.observe_mixed_step(step.paced_tokens, time);
  } else if (step.batch.live_rows() == std::ssize(step.entries)) {
    pacer_.observe_decode_step(time);
  }

  const std::vector<LogitSummary> summaries = worker_.backend().logit_summaries();
  const std::vector<ChosenToken> chosen = choose_tokens(step, summaries);
  for (int segment = 0; segment < std::ssize(step.entries); ++segment) {
    // A failure earlier in this loop takes the request's other sequences with it.
    if (generations_.contains(step.entries[segment].sequence)) {
      continue_sequence(step, segment, summaries[segment], chosen[segment]);
    }
  }
  return true;
}

std::vector<ChosenToken> Leader::choose_tokens(const ScheduledStep& step, std::span<const LogitSummary> summaries) {
  std::vector<ChosenToken> chosen;
  std::vector<TokenChoice> choices;
  for (int segment = 0; segment < std::ssize(step.entries); ++segment) {
    const LogitSummary& summary = summaries[segment];
    chosen.push_back({summary.best_token, summary.best_logit});
    const auto found = generations_.find(step.entries[segment].sequence);
    if (found == generations_.end() || !step.entries[segment].needs_token || !summary.finite) continue;
    if (const auto choice = found->second.choice(summary, segment)) choices.push_back(*choice);
  }
  if (choices.empty()) return chosen;
  const std::vector<ChosenToken> made = worker_.backend().choose_tokens(worker_.logits(step.batch), choices);
  for (size_t index = 0; index < made.size(); ++index) chosen[choices[index].row] = made[index];
  return chosen;
}

void Leader::continue_sequence(const ScheduledStep& step, int segment, const LogitSummary& summary,
                               ChosenToken chosen) {
  const ScheduledStep::Entry& entry = step.entries[segment];
  Generation& generation = generations_.at(entry.sequence);
  const Task& task = generation.task();
  generation.note_cached_tokens(entry.reused_tokens);
  if (!summary.finite) {
    const std::string message = fmt::format("The logits of step {} hold NaN or infinity.", step.batch.step);
    fail({task.id, {ErrorKind::Fault, message}, step.batch.step});
    return;
  }
  scheduler_.confirm(entry);
  if (!entry.needs_token) {
    // After a pre-emption the answer so far is read again too, which is no news.
    if (entry.cached_tokens >= std::ssize(task.prompt)) return;
    link_.report(
        PrefillProgress{task.id, generation.sequence(), entry.cached_tokens, static_cast<int>(task.prompt.size())});
  } else {
    link_.report(generation.advance(summary, chosen, [&] { return worker_.fetch_logits(step.batch, segment); }));
    if (generation.ended()) {
      finish(entry.sequence);
    } else {
      scheduler_.append(entry.sequence, generation.last_token());
    }
  }
}

}  // namespace lockstep
