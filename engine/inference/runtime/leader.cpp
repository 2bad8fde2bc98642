#include "engine/inference/runtime/leader.h"

#include <utility>

#include "engine/base/overloaded.h"
#include "engine/inference/planner/rank_shard.h"
#include "engine/inference/runtime/step_plan.h"
#include "engine/inference/runtime/tracer.h"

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
                  .uses_buckets = plan.ranks[plan.leader()].device.kind == DeviceKind::Cuda}),
      codec_(static_cast<int>(plan.stages.size())) {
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
    plans->send_to_followers(StepPlanCodec::encode_last(), {0, plan_.stages.back().ranks.end});
  return true;
}

void Leader::take_commands() {
  // While nothing runs, small requests that came together are accepted here, so that they also start together.
  int64_t inline_bytes = has_work() ? 0 : int64_t{256} << 10;
  const Overloaded handle{
      [&](Request& request) { take_in(std::move(request), inline_bytes); },
      [&](const CancelRequest& command) { cancel(command.request); },
      [&](const MeasureDevice&) { link_.report(worker_.backend().measure_speed()); },
  };
  const auto timeout = has_work() || !arrivals_.empty() ? (link_.congested() ? 1ms : 0ms) : 50ms;
  for (auto command = link_.next_command(timeout); command; command = link_.next_command(0ms)) {
    std::visit(handle, *command);
  }
  if (arrivals_.empty()) return;
  for (auto& [id, result] : intake_thread_.take(has_work() ? 0ms : 2ms)) {
    start(std::move(result), arrivals_.extract(id).mapped().time);
  }
}

void Leader::take_in(Request request, int64_t& inline_bytes) {
  const auto now = Generation::Clock::now();
  inline_bytes -= static_cast<int64_t>(prompt_bytes(request.prompt));
  if (request.tracing) tracing_ = request.tracing;
  if (inline_bytes > 0 || request.tracing) return start(try_accept(intake_, request), now);
  Arrival& arrival = arrivals_[request.id] = {now};
  for (const BegunSequence& begun : lockstep::sequences_of(request)) arrival.sequences.push_back(begun.sequence);
  intake_thread_.submit(std::move(request));
}

void Leader::start(IntakeResult result, Generation::Clock::time_point arrival) {
  if (auto* failure = std::get_if<RequestFailed>(&result)) return link_.report(std::move(*failure));
  const auto task = std::make_shared<const Task>(std::get<Task>(std::move(result)));
  try {
    for (const BegunSequence& begun : task->sequences) {
      const SequenceId id = next_id_++;
      requests_[task->id].sequences.insert(id);
      Generation& generation =
          generations_.try_emplace(id, task, begun.sequence, intake_.tokenizer(), arrival).first->second;
      std::vector<TokenId> answer;
      for (const AnswerToken& token : begun.answer) answer.push_back(token.token);
      scheduler_.add({id, {task, &task->prompt}, std::move(answer), task->caller, task->paced});
      generation.restore(begun.answer);
    }
  } catch (const Error& error) {
    return fail({task->id, to_failure(error)});
  }
  link_.report(RequestAccepted{task->id});
  for (const SequenceId id : sequences_of(task->id)) {
    if (generations_.at(id).ended()) finish(id);
  }
}

std::set<SequenceId> Leader::sequences_of(RequestId request) const {
  const auto found = requests_.find(request);
  return found != requests_.end() ? found->second.sequences : std::set<SequenceId>();
}

std::vector<TokenId> Leader::unreported_prompt(const Task& task) {
  if (std::exchange(requests_.at(task.id).prompt_reported, true)) return {};
  return task.prompt;
}

void Leader::cancel(RequestId request) {
  if (const auto arrival = arrivals_.extract(request)) {
    intake_thread_.withdraw(request);
    for (const int sequence : arrival.mapped().sequences) {
      link_.report(SequenceFinished{.request = request, .sequence = sequence, .reason = FinishReason::Cancelled});
    }
  }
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
  Generation& generation = generations_.at(id);
  SequenceFinished result = generation.take_result();
  result.prompt_tokens = unreported_prompt(generation.task());
  link_.report(std::move(result));
  remove(id);
}

void Leader::remove(SequenceId id) {
  scheduler_.remove(id);
  if (speculator_) speculator_->forget(id);
  const auto request = requests_.find(generations_.extract(id).mapped().task().id);
  request->second.sequences.erase(id);
  if (request->second.sequences.empty()) requests_.erase(request);
}

// Every step in flight moves on by one stage, a new one enters the first, and the leader works on the one that has
// reached the last. A stage is told of a step only once the steps before it can leave, so sending cannot deadlock.
bool Leader::advance_pipeline() {
  recorder_.set_phase(RankPhase::Running);
  PlanChannel* plans = worker_.plans();
  if (std::optional<Flight> flight = link_.closed() || link_.congested() ? std::nullopt : plan_step())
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
  for (const ScheduledStep::Entry& entry : step->entries) generations_.at(entry.sequence).begin();
  TraceLevel trace = TraceLevel::None;
  if (tracing_) {
    trace = tracing_->detailed_step == step->batch.step ? TraceLevel::Tiles : TraceLevel::Slices;
    step->batch.bucket = 0;  // A recorded step cannot be looked into.
  } else if (speculator_ && step->batch.live_rows() == std::ssize(step->entries)) {
    add_drafts(*step);
  }
  std::vector<int32_t> sequences;
  for (const ScheduledStep::Entry& entry : step->entries) sequences.push_back(static_cast<int32_t>(entry.sequence));
  std::string plan = worker_.plans() != nullptr ? codec_.encode(step->batch, sequences, trace) : std::string();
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
  pacer_.observe(step.prompt_tokens, std::chrono::steady_clock::now() - start);

  const std::vector<Row> rows = read_logits(step);
  if (flight.trace != TraceLevel::None) {
    std::vector<ChosenToken> chosen;
    for (const Row& row : rows) chosen.push_back(row.chosen);
    StepTraced trace = worker_.take_trace();
    trace.parts.push_back(trace_choice(worker_.backend().logit_summaries(), chosen));
    link_.report(std::move(trace));
  }
  for (int segment = 0; segment < std::ssize(rows); ++segment) continue_sequence(step, segment, rows[segment]);
  return true;
}

/// Logits stay on the device, which is asked only about the rows where their summary does not suffice.
std::vector<Leader::Row> Leader::read_logits(const ScheduledStep& step) {
  Backend& backend = worker_.backend();
  const std::vector<LogitSummary> summaries = backend.logit_summaries();
  std::vector<Row> rows;
  std::vector<TokenChoice> choices;
  std::vector<int> scored;
  int top_count = 0;
  for (int segment = 0; segment < std::ssize(step.entries); ++segment) {
    const LogitSummary& summary = summaries[segment];
    rows.push_back({summary, {summary.best_token, summary.best_logit}});
    const ScheduledStep::Entry& entry = step.entries[segment];
    const auto found = generations_.find(entry.sequence);
    if (found == generations_.end() || !entry.needs_token || !summary.finite) continue;
    const Generation& generation = found->second;
    if (auto choice = generation.choice(summary, segment, entry.cached_tokens)) choices.push_back(std::move(*choice));
    if (const int count = generation.task().top_logprobs.value_or(0); count > 0) {
      scored.push_back(segment);
      top_count = std::max(top_count, count);
    }
  }

  MatrixView logits = worker_.logits(step.batch);
  logits.columns = intake_.config().rules.vocabulary;
  if (!choices.empty()) {
    const std::vector<ChosenToken> chosen = backend.choose_tokens(logits, choices);
    for (size_t index = 0; index < chosen.size(); ++index) rows[choices[index].row].chosen = chosen[index];
  }
  if (!scored.empty()) {
    std::vector<std::vector<ChosenToken>> tops = backend.top_logits(logits, scored, top_count);
    for (size_t index = 0; index < tops.size(); ++index) rows[scored[index]].top = std::move(tops[index]);
  }
  return rows;
}

void Leader::continue_sequence(const ScheduledStep& step, int segment, const Row& row) {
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
  if (!row.summary.finite) {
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
    TokenGenerated token = generation.advance(row.summary, row.chosen, row.top);
    token.prompt_tokens = unreported_prompt(task);
    link_.report(std::move(token));
    if (generation.ended()) {
      finish(entry.sequence);
    } else {
      scheduler_.append(entry.sequence, generation.last_token());
    }
  }
}

}  // namespace lockstep
