#include "engine/inference/runtime/scheduling/scheduler.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "engine/base/range.h"
#include "engine/inference/backend/footprint.h"
#include "engine/inference/runtime/scheduling/prefill_budget.h"

namespace lockstep {
namespace {

constexpr int kRoundsToRead = 8;

/// So many waiting sequences are a burst, which gains more from long steps than its own streams lose. A stream whose
/// first tokens came before it keeps its pace.
constexpr int kBurstSequences = 8;
constexpr int kFirstTokens = 8;
constexpr int kRelaxedPace = 6;

/// Such a prompt does not wait for the end of the longer one.
bool is_much_shorter(int tokens, int other_tokens) { return int64_t{4} * tokens < other_tokens; }

}  // namespace

void Scheduler::add(NewSequence sequence) {
  const SequenceId id = sequence.id;
  queue_.push(id, sequence.caller, sequence.input.size());
  sequences_.emplace(id, SequenceState{std::move(sequence)});
}

void Scheduler::append(SequenceId id, TokenId token) {
  SequenceState& sequence = sequences_.at(id);
  if (std::exchange(sequence.choosing_chunk, std::nullopt)) sequence.input.answer.pop_back();
  sequence.input.answer.push_back(token);
  sequence.generating = true;
  sequence.began_in_burst |= std::ssize(sequence.input.answer) <= kFirstTokens && is_in_burst(sequence);
}

void Scheduler::expect_token(SequenceId id, int chunk) {
  append(id, 0);
  sequences_.at(id).choosing_chunk = chunk;
}

void Scheduler::remove(SequenceId id) {
  if (queue_.is_running(id)) stop_running(sequences_.at(id));
  queue_.erase(id);
  sequences_.erase(id);
}

void Scheduler::confirm(const ScheduledStep::Entry& entry) {
  SequenceState& sequence = sequences_.at(entry.sequence);
  if (!entry.is_draft) --sequence.chunks_in_flight;
  if (!queue_.is_running(sequence.id)) return;  // It has been pre-empted since.
  if (entry.is_draft) sequence.computed = entry.computed_tokens;
  cache_.commit(sequence.id, sequence.input, entry.computed_tokens);
}

void Scheduler::reject(const ScheduledStep::Entry& entry) {
  if (queue_.is_running(entry.sequence)) cache_.roll_back(entry.sequence, sequences_.at(entry.sequence).computed);
}

/// One other caller is no burst, however much it asks for.
bool Scheduler::is_in_burst(const SequenceState& sequence) const {
  return std::max(queue_.waiting_callers(), queue_.waiting(sequence.caller)) >= kBurstSequences;
}

Scheduler::Pace Scheduler::pace() const {
  Pace pace = Pace::Free;
  for (const SequenceState* sequence : running_) {
    if (!sequence->streams()) continue;
    if (!sequence->began_in_burst || !is_in_burst(*sequence)) return Pace::Strict;
    pace = Pace::Relaxed;
  }
  return pace;
}

int64_t Scheduler::unread_tokens() const {
  int64_t tokens = queue_.waiting_cost();
  for (const SequenceState* sequence : running_) tokens += sequence->pending();
  return tokens;
}

/// The tokens of prompts for a step that has so many decodes.
int Scheduler::prefill_budget(Pace pace, int paced_tokens, int decodes) const {
  int64_t budget = limits_.step_tokens - decodes;
  if (pace != Pace::Free) {
    const int64_t paced = int64_t{paced_tokens} * (pace == Pace::Relaxed ? kRelaxedPace : 1);
    budget = std::min(budget, std::max<int64_t>(paced, decodes == 0 ? kMinPrefillTokens : 0));
  }
  if (!shapes_steps_) return static_cast<int>(budget);

  const auto fill_rows = [&](int64_t least_tokens, int64_t multiple) {
    return round_up(decodes + least_tokens, multiple) - decodes;
  };
  // A decode step waits for its weights, so the first rows of a prompt cost it little. A short backlog takes several
  // steps, though none for a small rest.
  constexpr int kShortSteps = 4;
  constexpr int kRowGrain = 2 * kGemmTileRows;
  const int64_t unread = unread_tokens();
  const int64_t share = fill_rows(std::max(unread, budget) / kShortSteps, kRowGrain);
  if (pace == Pace::Strict && unread > share + share / 2) budget = std::min(budget, share);
  // Long steps would fill the cache at once, and its sequences would then decode with no prompt to share a step with.
  constexpr int kSteadyRows = footprint::kGemmBandRows;
  if (queue_.waiting_cost() > cache_.free_tokens()) budget = std::min(budget, fill_rows(kSteadyRows / 2, kSteadyRows));
  if (unread <= budget) return static_cast<int>(budget);
  const int64_t odd_rows = (decodes + budget) % kRowGrain;
  return static_cast<int>(budget >= 2 * odd_rows && decodes + budget > kRowGrain ? budget - odd_rows : budget);
}

// More steps make each token's round longer, so prompts ask for none while somebody waits for a stream.
int Scheduler::depth() const {
  if (!spreads_work()) return limits_.stages;
  const bool counts_prompts = pace() == Pace::Free;
  int64_t rows = 0;
  for (const SequenceState* sequence : running_) rows += counts_prompts ? std::max(sequence->pending(), 1) : 1;
  return limits_.fill.depth(limits_.stages, rows);
}

/// Decoding sequences are shared evenly among the steps in flight, so that every stage has work.
int Scheduler::even_decodes() const {
  const auto generating = static_cast<int>(std::ranges::count_if(running_, &SequenceState::generating));
  return std::min(limits_.max_sequences, ceil_div(generating, depth()));
}

/// A stage that gets a short step after a long one waits. So what there is to read is spread over the next rounds of
/// steps, and makes up for decodes that a step lacks. That also lets the chunks of a lone prompt follow each other
/// through the stages.
int Scheduler::even_budget(std::span<SequenceState* const> prompts, int decodes) const {
  int64_t tokens = 0;
  for (const SequenceState* sequence : prompts) tokens += sequence->pending();
  const auto even = static_cast<int>(std::min<int64_t>(tokens / (kRoundsToRead * depth()), limits_.step_tokens));
  return std::max(std::max(even + even_decodes(), limits_.fill.saturating_rows) - decodes, kMinPrefillTokens);
}

/// Starts the first in line. One that was pre-empted waits until its earlier chunks have come back.
bool Scheduler::admit() {
  if (std::ssize(running_) >= int64_t{limits_.max_sequences} * limits_.stages) return false;
  SequenceState& sequence = sequences_.at(queue_.front());
  if (sequence.chunks_in_flight > 0) return false;
  const std::optional<int> matched = cache_.admit(sequence.id, sequence.input);
  if (!matched) return false;
  sequence.computed = *matched;
  sequence.reused = sequence.reused.value_or(*matched);
  running_.push_back(&sequence);
  queue_.start();
  return true;
}

/// The youngest sequence of the caller that has the most, but never the oldest of all. It may be null.
Scheduler::SequenceState* Scheduler::choose_victim() const {
  SequenceState* victim = nullptr;
  int most = 0;
  for (size_t index = 1; index < running_.size(); ++index) {
    const int count = queue_.running(running_[index]->caller);
    if (count >= most) victim = running_[index];
    most = std::max(most, count);
  }
  return victim;
}

void Scheduler::preempt(SequenceState& sequence) {
  stop_running(sequence);
  queue_.requeue(sequence.id);
  ++preemptions_;
}

void Scheduler::stop_running(SequenceState& sequence) {
  cache_.release(sequence.id);
  sequence.computed = 0;
  std::erase(running_, &sequence);
}

/// Starts the first in line at the cost of callers that have at least two sequences more than its own.
void Scheduler::admit_in_place_of_others() {
  if (queue_.empty()) return;
  const SequenceState& first = sequences_.at(queue_.front());
  const auto fair_victim = [&] {
    SequenceState* victim = choose_victim();
    const bool is_fair = victim != nullptr && queue_.running(victim->caller) >= queue_.running(first.caller) + 2;
    return is_fair ? victim : nullptr;
  };
  if (first.chunks_in_flight > 0 || fair_victim() == nullptr) return;
  while (!admit()) {
    SequenceState* victim = fair_victim();
    if (victim == nullptr) return;
    preempt(*victim);
  }
}

/// Reserves room for a running sequence's newest token, at the cost of others if need be.
bool Scheduler::make_room(SequenceState& sequence) {
  const int length = sequence.input.size();
  while (cache_.reserve(sequence.id, length) < length) {
    SequenceState* victim = choose_victim();
    if (victim == nullptr || victim == &sequence) return false;
    preempt(*victim);
  }
  return true;
}

/// For when no sequence could go on. A window's pages are taken chunk by chunk, so prompts may all wait for each other.
bool Scheduler::break_deadlock() {
  const auto will_move = [](const SequenceState* sequence) {
    return sequence->chunks_in_flight > 0 || sequence->pending() == 0;
  };
  SequenceState* victim = std::ranges::any_of(running_, will_move) ? nullptr : choose_victim();
  if (victim != nullptr) preempt(*victim);
  return victim != nullptr;
}

void Scheduler::add_chunk(ScheduledStep& step, SequenceState& sequence, int count) {
  SequenceChunk& chunk = step.batch.chunks.emplace_back(SequenceChunk{sequence.computed, std::vector<TokenId>(count)});
  sequence.input.copy_tokens(sequence.computed, chunk.tokens);
  cache_.place(sequence.id, chunk);
  sequence.computed += count;
  ++sequence.chunks_in_flight;
  ScheduledStep::Entry entry{sequence.id, sequence.computed, sequence.reused.value_or(0), sequence.pending() == 0};
  if (std::optional<int>& first = sequence.input.first_scored; first && sequence.computed > *first) {
    entry.scores = true;
    chunk.logit_rows = sequence.computed - *first;
    first = sequence.pending() > 1 ? std::optional(sequence.computed) : std::nullopt;
  }
  if (sequence.choosing_chunk)
    step.awaited.push_back({static_cast<int>(step.entries.size()), *sequence.choosing_chunk});
  step.entries.push_back(entry);
}

void Scheduler::add_decodes(ScheduledStep& step) {
  const int most = even_decodes();
  std::vector<SequenceState*> chosen;
  for (SequenceState* sequence : std::vector(running_)) {
    if (std::ssize(chosen) < most && sequence->decodes() && make_room(*sequence)) chosen.push_back(sequence);
  }
  // Making room for one may have pre-empted another.
  for (SequenceState* sequence : chosen) {
    if (sequence->decodes()) add_chunk(step, *sequence, 1);
  }
}

/// The sequences whose prompts are being read, and as many new ones as the budget has room for.
std::vector<Scheduler::SequenceState*> Scheduler::choose_prefills(int64_t budget, int most, bool admits) {
  std::vector<SequenceState*> prompts;
  int64_t tokens = 0;
  int shortest = std::numeric_limits<int>::max();
  const auto take = [&](SequenceState* sequence) {
    prompts.push_back(sequence);
    tokens += sequence->pending();
    shortest = std::min(shortest, sequence->pending());
  };
  for (SequenceState* sequence : running_) {
    if (sequence->pending() > 0 && !sequence->decodes()) take(sequence);
  }
  while (admits && !queue_.empty() && std::ssize(prompts) < most) {
    const bool has_room = tokens < budget || is_much_shorter(sequences_.at(queue_.front()).input.size(), shortest);
    if (!has_room || !admit()) break;
    take(running_.back());
  }
  return prompts;
}

void Scheduler::add_prefills(ScheduledStep& step, int budget, bool admits) {
  const int most = limits_.max_sequences - static_cast<int>(step.entries.size());
  if (budget <= 0 || most == 0) return;
  const int horizon = spreads_work() ? kRoundsToRead * depth() : 1;
  std::vector<SequenceState*> prompts = choose_prefills(int64_t{budget} * horizon, most, admits);
  if (spreads_work()) budget = std::min(budget, even_budget(prompts, static_cast<int>(step.entries.size())));
  prompts.resize(std::min<size_t>(prompts.size(), most));
  // Prompts that are scored share the rows of logits that the others do not need.
  int scoring_rows = most - static_cast<int>(std::ranges::count(prompts, false, &SequenceState::scores));
  for (int index = 0; index < std::ssize(prompts) && budget > 0; ++index) {
    SequenceState& sequence = *prompts[index];
    const bool scores = sequence.scores();
    if (scores && scoring_rows == 0) continue;
    const int end = scores ? sequence.input.first_scored.value() + scoring_rows : sequence.input.size();
    const int pending = std::min(sequence.pending(), end - sequence.computed);
    // One that cannot end in this step leaves up to half of it to much shorter ones.
    int left_over = 0;
    for (int later = index + 1; pending > budget && later < std::ssize(prompts); ++later) {
      const int tokens = prompts[later]->pending();
      if (is_much_shorter(tokens, pending)) left_over = std::min(left_over + tokens, budget / 2);
    }
    const int wanted = std::min(pending, budget - left_over);
    const int count = cache_.reserve(sequence.id, sequence.computed + wanted) - sequence.computed;
    if (count == 0) continue;
    add_chunk(step, sequence, count);
    if (scores) scoring_rows -= step.batch.chunks.back().logit_rows;
    step.prompt_tokens += count;
    budget -= count;
  }
}

std::optional<ScheduledStep> Scheduler::next_step(int paced_tokens) {
  admit_in_place_of_others();
  const Pace step_pace = pace();

  ScheduledStep step{.batch = {.step = next_step_}};
  const int64_t earlier_preemptions = preemptions_;
  add_decodes(step);
  const int budget = prefill_budget(step_pace, paced_tokens, static_cast<int>(step.entries.size()));
  // Where the cache has just run out, a newcomer would only be pre-empted too.
  add_prefills(step, budget, /*admits=*/preemptions_ == earlier_preemptions);
  while (step.entries.empty() && break_deadlock()) {
    add_decodes(step);
    add_prefills(step, limits_.step_tokens - static_cast<int>(step.entries.size()), /*admits=*/false);
  }
  if (step.entries.empty()) return std::nullopt;

  ++next_step_;
  choose_bucket(step.batch);
  return step;
}

void Scheduler::choose_bucket(Batch& batch) const {
  const int chunks = static_cast<int>(batch.chunks.size());
  if (limits_.uses_buckets && batch.live_rows() == chunks) batch.bucket = bucket_for(chunks, limits_.max_sequences);
}

void Scheduler::add_drafts(ScheduledStep& step, std::span<std::vector<TokenId>> drafts) {
  if (std::ranges::all_of(drafts, &std::vector<TokenId>::empty)) return;
  std::vector<SequenceChunk> chunks = std::exchange(step.batch.chunks, {});
  const std::vector<ScheduledStep::Entry> entries = std::exchange(step.entries, {});
  for (size_t index = 0; index < entries.size(); ++index) {
    step.batch.chunks.push_back(std::move(chunks[index]));
    ScheduledStep::Entry entry = step.entries.emplace_back(entries[index]);
    std::vector<TokenId>& draft = drafts[index];
    const int wanted = entry.computed_tokens + static_cast<int>(draft.size());
    draft.resize(cache_.reserve_draft(entry.sequence, wanted) - entry.computed_tokens);

    entry.is_draft = true;
    for (const TokenId token : draft) {
      cache_.place(entry.sequence, step.batch.chunks.emplace_back(SequenceChunk{entry.computed_tokens++, {token}}));
      step.entries.push_back(entry);
      step.batch.chained = true;
    }
  }
  choose_bucket(step.batch);
}

}  // namespace lockstep
