#include "engine/runtime/leader.h"

#include "engine/base/overloaded.h"
#include "engine/plan/rank_share.h"
#include "engine/runtime/step_plan.h"
#include "engine/runtime/tracer.h"

namespace lockstep {

using namespace std::chrono_literals;

Leader::Leader(const JobPlan& plan, const Intake& intake, Worker& worker, Recorder& recorder, RankLink& link,
               std::unique_ptr<Drafter> drafter)
    : plan_(plan),
      intake_(intake),
      worker_(worker),
      recorder_(recorder),
      link_(link),
      scheduler_({.pages = capacity_of(plan).pages(),
                  .max_sequences = plan.max_sequences,
                  .step_tokens = plan.step_tokens,
                  .steps_in_flight = static_cast<int>(plan.stages.size()),
                  .uses_buckets = plan.ranks[plan.leader()].device.kind == DeviceKind::Cuda}) {
  if (drafter) speculator_.emplace(std::move(drafter), row_costs_of(plan));
}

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
  std::vector<SequenceId> ids;
  try {
    const auto task = std::make_shared<const Task>(intake_.accept(request));
    std::vector<BegunSequence> sequences = request.begun;
    for (int index = 0; request.begun.empty() && index < task->sequences; ++index) sequences.push_back({index});
    for (const BegunSequence& begun : sequences) {
      Generation& generation =
          generations_.try_emplace(next_id_, task, begun.sequence, intake_.tokenizer(), arrival).first->second;
      ids.push_back(next_id_++);
      generation.restore(begun.answer);
    }
  } catch (const Error& error) {
    fail({request.id, to_failure(error)});
    return;
  }
  if (request.tracing) tracing_ = request.tracing;
  for (const SequenceId id : ids) {
    const Generation& generation = generations_.at(id);
    if (generation.ended()) {
      finish(id);
    } else {
      scheduler_.add(id, {generation.tokens().begin(), generation.tokens().end()});
    }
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
  for (const SequenceId id : sequences_of(failure.request)) remove(id);
  link_.report(std::move(failure));
}

void Leader::finish(SequenceId id) {
  link_.report(generations_.at(id).take_result());
  remove(id);
}

void Leader::remove(SequenceId id) {
  scheduler_.remove(id);
  if (speculator_) speculator_->forget(id);
  generations_.erase(id);
}

// Every step in flight moves on by one stage, a new one enters the first, and the leader works on the one that has
// reached the last. A stage is told of a step only once the steps before it can leave, so sending cannot deadlock.
bool Leader::advance_pipeline() {
  recorder_.set_phase(RankPhase::Running);
  PlanChannel* plans = worker_.plans();
  if (std::optional<Flight> flight = link_.closed() ? std::nullopt : plan_step())
    flights_.push_back(std::move(*flight));
  for (Flight& flight : flights_) {
    const Range ranks = plan_.stages[flight.stages_told++].ranks;
    if (plans == nullptr) continue;
    const RaisedGauge sending(recorder_, Gauge::SendingPlan);
    plans->send_to_followers(flight.plan, ranks);
  }
  if (flights_.empty() || flights_.front().stages_told < plan_.stages.size()) return true;
  const bool healthy = run(flights_.front());
  flights_.pop_front();
  return healthy;
}

std::optional<Leader::Flight> Leader::plan_step() {
  std::optional<ScheduledStep> step = scheduler_.next_step(tracing_ ? plan_.step_tokens : pacer_.tokens());
  if (!step) return std::nullopt;
  TraceLevel trace = TraceLevel::None;
  if (tracing_) {
    trace = tracing_->detailed_step == step->batch.step ? TraceLevel::Tiles : TraceLevel::Slices;
    step->batch.bucket = 0;  // A recorded step cannot be looked into.
  } else if (speculator_ && step->batch.live_rows() == std::ssize(step->entries)) {
    add_drafts(*step);
  }
  std::string plan = worker_.plans() != nullptr ? encode_step_plan(step->batch, trace) : std::string();
  return Flight{std::move(*step), trace, std::move(plan)};
}

void Leader::add_drafts(ScheduledStep& step) {
  if (speculator_->spare_rows(static_cast<int>(step.entries.size())) == 0) return;
  std::vector<DraftQuery> queries;
  queries.reserve(step.entries.size());
  for (const ScheduledStep::Entry& entry : step.entries) {
    const Generation& generation = generations_.at(entry.sequence);
    queries.push_back({entry.sequence, generation.tokens(), entry.needs_token ? generation.most_drafted() : 0});
  }
  std::vector<std::vector<TokenId>> drafts = speculator_->choose(queries);
  scheduler_.add_drafts(step, drafts);
  for (size_t index = 0; index < drafts.size(); ++index) {
    if (!drafts[index].empty()) generations_.at(queries[index].sequence).assume(drafts[index]);
  }
}

bool Leader::run(const Flight& flight) {
  const ScheduledStep& step = flight.step;
  const auto start = std::chrono::steady_clock::now();
  if (!worker_.run(step.batch, flight.trace)) return false;
  const Pacer::Seconds time = std::chrono::steady_clock::now() - start;
  if (step.paced_tokens > 0) {
    pacer_.observe_mixed_step(step.paced_tokens, time);
  } else if (step.batch.live_rows() == std::ssize(step.entries)) {
    pacer_.observe_decode_step(time);
  }

  const std::vector<LogitSummary> summaries = worker_.backend().logit_summaries();
  const std::vector<ChosenToken> chosen = choose_tokens(step, summaries);
  if (flight.trace != TraceLevel::None) {
    StepTraced trace = worker_.take_trace();
    trace.parts.push_back(trace_choice(summaries, chosen));
    link_.report(std::move(trace));
  }
  for (int segment = 0; segment < std::ssize(step.entries); ++segment) {
    continue_sequence(step, segment, summaries[segment], chosen[segment]);
  }
  return true;
}

std::vector<ChosenToken> Leader::choose_tokens(const ScheduledStep& step, std::span<const LogitSummary> summaries) {
  std::vector<ChosenToken> chosen;
  chosen.reserve(step.entries.size());
  std::vector<TokenChoice> choices;
  for (int segment = 0; segment < std::ssize(step.entries); ++segment) {
    const LogitSummary& summary = summaries[segment];
    chosen.push_back({summary.best_token, summary.best_logit});
    const ScheduledStep::Entry& entry = step.entries[segment];
    const auto found = generations_.find(entry.sequence);
    if (found == generations_.end() || !entry.needs_token || !summary.finite) continue;
    if (const auto choice = found->second.choice(summary, segment, entry.cached_tokens)) choices.push_back(*choice);
  }
  if (choices.empty()) return chosen;
  const std::vector<ChosenToken> made = worker_.backend().choose_tokens(worker_.logits(step.batch), choices);
  for (size_t index = 0; index < made.size(); ++index) chosen[choices[index].row] = made[index];
  return chosen;
}

void Leader::continue_sequence(const ScheduledStep& step, int segment, const LogitSummary& summary,
                               ChosenToken chosen) {
  const ScheduledStep::Entry& entry = step.entries[segment];
  // It may have been cancelled, or have ended or failed at an earlier segment.
  const auto found = generations_.find(entry.sequence);
  if (found == generations_.end()) return;
  Generation& generation = found->second;
  // A draft's row counts only if the sequence has come to hold just the tokens that it was computed from.
  const bool is_rejected = entry.is_draft && (std::ssize(generation.tokens()) != entry.cached_tokens ||
                                              generation.last_token() != step.batch.segments[segment].tokens.front());
  if (is_rejected) return;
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
