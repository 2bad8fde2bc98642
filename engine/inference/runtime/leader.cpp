#include "engine/inference/runtime/leader.h"

#include <utility>

#include "engine/base/overloaded.h"
#include "engine/inference/planner/rank_shard.h"
#include "engine/inference/planner/speed.h"
#include "engine/inference/runtime/step_plan.h"
#include "engine/inference/runtime/tracer.h"

namespace lockstep {

using namespace std::chrono_literals;

namespace {

/// A step's end waits for late masks for this share of its own time.
constexpr int kStepsPerMaskWait = 64;

/// From so many sequences in a step on, the host's work for them costs more than planning ahead does: a new prompt then
/// waits a step longer, and an answer that stops wastes a row.
constexpr int kFewestToPlanAhead = 32;

/// A GPU leaves the host's cores free. A CPU rank's steps want them all.
int mask_threads(const JobPlan& plan) { return plan.ranks[plan.leader()].device.kind == DeviceKind::Cuda ? 4 : 1; }

}  // namespace

Leader::Leader(const JobPlan& plan, const InputProcessor& processor, Worker& worker, Recorder& recorder, RankLink& link,
               std::unique_ptr<Drafter> drafter)
    : plan_(plan),
      input_processor_(processor),
      worker_(worker),
      recorder_(recorder),
      link_(link),
      cache_(worker.cache_shape()),
      scheduler_({.max_sequences = plan.max_sequences,
                  .step_tokens = plan.step_tokens,
                  .stages = static_cast<int>(plan.stages.size()),
                  .uses_buckets = plan.ranks[plan.leader()].device.kind == DeviceKind::Cuda,
                  .fill = fill_of(plan)},
                 cache_),
      codec_(static_cast<int>(plan.stages.size())),
      logit_reader_(worker.backend(), processor.config().rules.vocabulary),
      mask_pools_(worker.backend(), processor.config().rules.vocabulary, mask_threads(plan)) {
  if (drafter) speculator_.emplace(std::move(drafter), row_costs_of(plan));
}

bool Leader::serve() {
  // Earlier stages cannot end while they hold a step for later ones.
  while (!link_.closed() || !microbatches_.empty()) {
    recorder_.set(Gauge::KvTokensUsed, cache_.held_tokens());
    recorder_.set(Gauge::Preemptions, scheduler_.preemptions());
    if (!has_work() || awaits_masks_) recorder_.set_phase(RankPhase::Idle);
    take_commands();
    continue_stragglers();
    output_.flush();
    // A gap in the pipeline would change what later steps hold, so an audit stands still instead.
    const bool rests = !has_work() || (tracing_ && output_.congested());
    if (!(rests ? worker_.check_device() : advance_pipeline())) return false;
    output_.flush();
  }
  if (RankLinks* links = worker_.links()) links->send_plan(StepPlanCodec::encode_last());
  return true;
}

void Leader::take_commands() {
  // While nothing runs, small requests that came together are accepted here, so that they also start together.
  int64_t inline_bytes = has_work() ? 0 : int64_t{256} << 10;
  const Overloaded handle{
      [&](Request& request) { take_in(std::move(request), inline_bytes); },
      [&](const CancelRequest& command) { cancel(command.request); },
      [&](const MeasureDevice&) { output_.add(worker_.backend().measure_speed()); },
  };
  const auto timeout = has_work() || !arrivals_.empty() ? (output_.congested() ? 1ms : 0ms) : 50ms;
  for (auto command = link_.next_command(timeout); command; command = link_.next_command(0ms)) {
    std::visit(handle, *command);
  }
  if (arrivals_.empty()) return;
  for (InputThread* thread : {&input_, &grammar_input_}) {
    for (auto& [id, result] : thread->take(has_work() ? 0ms : 1ms)) {
      start(std::move(result), arrivals_.extract(id).mapped().time);
    }
  }
}

void Leader::take_in(Request request, int64_t& inline_bytes) {
  const auto now = Sequence::Clock::now();
  inline_bytes -= static_cast<int64_t>(prompt_bytes(request.prompt));
  if (request.tracing) {
    tracing_ = request.tracing;
    scheduler_.keep_steps_whole();
  }
  const bool has_grammar = request.options.needs_grammar();
  if ((inline_bytes > 0 && !has_grammar) || request.tracing) return start(try_accept(input_processor_, request), now);
  Arrival& arrival = arrivals_[request.id] = {now};
  for (const BegunSequence& begun : lockstep::sequences_of(request)) arrival.sequences.push_back(begun.sequence);
  (has_grammar ? grammar_input_ : input_).submit(std::move(request));
}

void Leader::start(ProcessedInput result, Sequence::Clock::time_point arrival) {
  if (auto* failure = std::get_if<RequestFailed>(&result)) return output_.add(std::move(*failure));
  const auto task = std::make_shared<const Task>(std::get<Task>(std::move(result)));
  if (task->immediate_text) {
    output_.add(task);
    return output_.add(
        SequenceFinished{.request = task->id, .text = *task->immediate_text, .reason = FinishReason::Stop});
  }
  try {
    for (const BegunSequence& begun : task->sequences) {
      const SequenceId id = next_id_++;
      requests_[task->id].insert(id);
      Sequence& sequence =
          sequences_.try_emplace(id, task, begun.sequence, input_processor_.tokenizer(), arrival).first->second;
      SequenceInput input{.prompt = {task, &task->prompt}, .cache_salt = task->cache_salt};
      if (task->prompt_logprobs && begun.answer.empty() && task->prompt.size() > 1) input.first_scored = 0;
      for (const AnswerToken& token : begun.answer) input.answer.push_back(token.token);
      scheduler_.add({id, std::move(input), task->caller, task->paced});
      sequence.restore(begun.answer);
    }
  } catch (const Error& error) {
    return fail({task->id, to_failure(error)});
  }
  output_.add(task);
  for (const BegunSequence& begun : task->sequences) {
    if (!task->prompt_logprobs || !begun.answer.empty()) continue;
    output_.add(PromptScored{task->id, begun.sequence, 0, {{task->prompt.front()}}});
  }
  for (const SequenceId id : sequences_of(task->id)) {
    if (sequences_.at(id).ended()) finish(id);
  }
}

std::set<SequenceId> Leader::sequences_of(RequestId request) const {
  const auto found = requests_.find(request);
  return found != requests_.end() ? found->second : std::set<SequenceId>();
}

void Leader::cancel(RequestId request) {
  if (const auto arrival = arrivals_.extract(request)) {
    input_.withdraw(request);
    grammar_input_.withdraw(request);
    for (const int sequence : arrival.mapped().sequences) {
      output_.add(SequenceFinished{.request = request, .sequence = sequence, .reason = FinishReason::Cancelled});
    }
  }
  for (const SequenceId id : sequences_of(request)) finish(id);
}

void Leader::fail(RequestFailed failure) {
  for (const SequenceId id : sequences_of(failure.request)) remove(id);
  output_.add(std::move(failure));
}

void Leader::finish(SequenceId id) {
  output_.add(sequences_.at(id).take_result());
  remove(id);
}

void Leader::remove(SequenceId id) {
  scheduler_.remove(id);
  stragglers_.erase(id);
  if (speculator_) speculator_->forget(id);
  const auto request = requests_.find(sequences_.extract(id).mapped().task().id);
  request->second.erase(id);
  if (request->second.empty()) requests_.erase(request);
}

// All ranks learn of a step as soon as it is planned, and each stage takes it up when it has the hidden state. The
// leader fills the pipeline, and then works on the oldest step.
bool Leader::advance_pipeline() {
  const bool may_start = !link_.closed() && !output_.congested();
  while (may_start && std::ssize(microbatches_) < scheduler_.depth()) {
    std::optional<Microbatch> microbatch = plan_step();
    if (!microbatch) break;
    dispatch(std::move(*microbatch));
  }
  awaits_masks_ = microbatches_.empty() && !stragglers_.empty();
  if (!awaits_masks_) recorder_.set_phase(RankPhase::Running);
  if (!worker_.check_device()) return false;  // Now, while earlier stages are at work.
  if (microbatches_.empty()) return true;
  const bool healthy = run(std::move(microbatches_.front()));
  microbatches_.pop_front();
  return healthy;
}

std::optional<Leader::Microbatch> Leader::plan_step() {
  std::optional<ScheduledStep> step = scheduler_.next_step(tracing_ ? plan_.step_tokens : prefill_budget_.tokens());
  if (!step) return std::nullopt;
  for (const ScheduledStep::Entry& entry : step->entries) sequences_.at(entry.sequence).begin();
  TraceLevel trace = TraceLevel::None;
  if (tracing_) {
    trace = tracing_->detailed_step == step->batch.step ? TraceLevel::Tiles : TraceLevel::Slices;
    step->batch.bucket = 0;  // A CUDA graph cannot be looked into.
  } else if (speculator_ && step->batch.live_rows() == std::ssize(step->entries)) {
    add_drafts(*step);
  }
  for (const ScheduledStep::Entry& entry : step->entries) {
    if (entry.needs_token && !entry.is_draft) sequences_.at(entry.sequence).request_masks(mask_pools_);
  }
  mask_pools_.flush();
  return Microbatch{std::move(*step), trace};
}

/// Plans the next step while a GPU runs this one. Masks, drafts and an audit's steps depend on the very tokens, and a
/// pipeline has other steps to run meanwhile.
std::optional<Leader::Microbatch> Leader::plan_ahead(const ScheduledStep& running) {
  const bool pays = uses_gpus(plan_) && plan_.stages.size() == 1 && std::ssize(running.entries) >= kFewestToPlanAhead;
  if (!pays || speculator_ || tracing_ || link_.closed() || output_.congested()) return std::nullopt;
  std::vector<int> continued;
  for (int chunk = 0; chunk < std::ssize(running.entries); ++chunk) {
    const auto found = sequences_.find(running.entries[chunk].sequence);
    if (found == sequences_.end() || !running.entries[chunk].needs_token) continue;
    if (found->second.task().grammar) return std::nullopt;
    if (found->second.most_drafted() > 0) continued.push_back(chunk);
  }
  for (const int chunk : continued) scheduler_.expect_token(running.entries[chunk].sequence, chunk);
  return plan_step();
}

void Leader::dispatch(Microbatch microbatch) {
  if (RankLinks* links = worker_.links()) {
    std::vector<int32_t> sequences;
    for (const ScheduledStep::Entry& entry : microbatch.step.entries)
      sequences.push_back(static_cast<int32_t>(entry.sequence));
    links->send_plan(codec_.encode(microbatch.step.batch, sequences, microbatch.trace));
  }
  microbatches_.push_back(std::move(microbatch));
}

void Leader::add_drafts(ScheduledStep& step) {
  if (speculator_->spare_rows(static_cast<int>(step.entries.size())) == 0) return;
  std::vector<DraftQuery> queries;
  queries.reserve(step.entries.size());
  for (const ScheduledStep::Entry& entry : step.entries) {
    const Sequence& sequence = sequences_.at(entry.sequence);
    queries.push_back({entry.sequence, sequence.tokens(), entry.needs_token ? sequence.most_drafted() : 0, &sequence});
  }
  std::vector<std::vector<TokenId>> drafts = speculator_->choose(queries, static_cast<int>(microbatches_.size()) + 1);
  scheduler_.add_drafts(step, drafts);
  for (size_t index = 0; index < drafts.size(); ++index) {
    if (!drafts[index].empty()) sequences_.at(queries[index].sequence).assume(drafts[index]);
  }
}

bool Leader::run(Microbatch microbatch) {
  const ScheduledStep& step = microbatch.step;
  std::optional<Microbatch> next;
  const auto host_work = [&] {
    take_results();
    output_.flush();
    next = plan_ahead(step);
  };
  const auto start = Sequence::Clock::now();
  if (!worker_.run(step.batch, microbatch.trace, host_work)) return false;
  const auto step_time = Sequence::Clock::now() - start;
  prefill_budget_.observe(step.prompt_tokens, step_time);

  std::vector<ChunkResult> results = read_logits(step, step_time);
  if (microbatch.trace != TraceLevel::None) {
    std::vector<ChosenToken> chosen;
    for (const ChunkResult& result : results) chosen.push_back(result.chosen);
    StepTraced trace = worker_.take_trace();
    trace.parts.push_back(trace_choice(worker_.backend().logit_summaries(), chosen));
    output_.add(std::move(trace));
  }
  const ReadStep& read = read_step_.emplace(ReadStep{std::move(microbatch.step), std::move(results)});
  if (!next) {
    take_results();
    return true;
  }
  for (const auto [chunk, earlier_chunk] : next->step.awaited) {
    const ChunkResult& result = read.results[earlier_chunk];
    if (result.summary.finite) next->step.batch.chunks[chunk].tokens.front() = result.chosen.token;
  }
  dispatch(std::move(*next));
  return true;
}

void Leader::take_results() {
  if (!read_step_) return;
  auto [step, results] = *std::exchange(read_step_, std::nullopt);
  for (int chunk = 0; chunk < std::ssize(results); ++chunk) take_result(step, chunk, std::move(results[chunk]));
  if (speculator_ && !tracing_) speculator_->observe(step, sequences_, static_cast<int>(microbatches_.size()));
}

std::vector<ChunkResult> Leader::read_logits(const ScheduledStep& step, Sequence::Clock::duration step_time) {
  std::vector<const Sequence*> sequences;
  for (const ScheduledStep::Entry& entry : step.entries) {
    const auto found = sequences_.find(entry.sequence);
    sequences.push_back(found != sequences_.end() ? &found->second : nullptr);
  }
  // An audit's steps must not depend on the clock, so it waits for every mask.
  const auto deadline = Sequence::Clock::now() + (tracing_ ? 24h : step_time / kStepsPerMaskWait);
  return logit_reader_.read(step, worker_.logits(step.batch), sequences, deadline);
}

void Leader::take_result(const ScheduledStep& step, int chunk, ChunkResult result) {
  const ScheduledStep::Entry& entry = step.entries[chunk];
  // It may have been cancelled, or have ended or failed at an earlier chunk.
  const auto found = sequences_.find(entry.sequence);
  if (found == sequences_.end()) return;
  const Sequence& sequence = found->second;
  if (const auto straggler = stragglers_.find(entry.sequence); straggler != stragglers_.end()) {
    straggler->second.draft = straggler->second.draft.value_or(entry);
    return;
  }
  // A draft's row counts only if the sequence has come to hold just the tokens that it was computed from.
  const bool is_rejected = entry.is_draft && (std::ssize(sequence.tokens()) != entry.computed_tokens ||
                                              sequence.last_token() != step.batch.chunks[chunk].tokens.front());
  if (is_rejected) return scheduler_.reject(entry);
  if (!result.summary.finite) {
    const std::string message = fmt::format("The logits of step {} hold NaN or infinity.", step.batch.step);
    return fail({sequence.task().id, {ErrorKind::Fault, message}, step.batch.step});
  }
  if (result.late_logits.empty()) return continue_sequence(entry, std::move(result));
  stragglers_[entry.sequence] = {entry, std::move(result)};
}

void Leader::continue_sequence(const ScheduledStep::Entry& entry, ChunkResult result) {
  Sequence& sequence = sequences_.at(entry.sequence);
  const Task& task = sequence.task();
  if (result.failure) return fail({task.id, *result.failure});
  sequence.note_cached_tokens(entry.reused_tokens);
  scheduler_.confirm(entry);
  for (PromptScored& scored : result.prompt_scores) output_.add(std::move(scored));
  if (!entry.needs_token) {
    // After a pre-emption the answer so far is read again too. That is not the prompt's progress.
    if (entry.computed_tokens >= std::ssize(task.prompt)) return;
    return output_.add(
        PrefillProgress{task.id, sequence.index(), entry.computed_tokens, static_cast<int>(task.prompt.size())});
  }
  try {
    task.wants_answer() ? output_.add(sequence.advance(result.summary, result.chosen, result.top))
                        : sequence.end_unanswered();
  } catch (const Error& error) {
    return fail({task.id, to_failure(error)});
  }
  sequence.ended() ? finish(entry.sequence) : scheduler_.append(entry.sequence, sequence.last_token());
}

void Leader::continue_stragglers() {
  const auto deadline = Sequence::Clock::now() + (awaits_masks_ ? 1ms : 0ms);
  // One that fails takes the others of its request with it, so the place is found anew each time.
  for (auto next = stragglers_.begin(); next != stragglers_.end();) {
    const SequenceId id = next->first;
    if (Sequence& sequence = sequences_.at(id); sequence.has_masks_by(deadline)) {
      Straggler straggler = std::move(stragglers_.extract(next).mapped());
      sequence.assume({});
      logit_reader_.choose_late(straggler.result, sequence);
      continue_sequence(straggler.entry, std::move(straggler.result));
      if (straggler.draft && sequences_.contains(id)) scheduler_.reject(*straggler.draft);
    }
    next = stragglers_.upper_bound(id);
  }
}

}  // namespace lockstep
