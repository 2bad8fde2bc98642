#include "engine/inference/runtime/scheduling/scheduler.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "engine/base/range.h"

namespace lockstep {
namespace {

size_t pages_for(size_t tokens) { return ceil_div<size_t>(tokens, kPageTokens); }

/// Such a prompt does not wait for the end of the longer one.
bool is_much_shorter(int tokens, int other_tokens) { return int64_t{4} * tokens < other_tokens; }

}  // namespace

void Scheduler::Sequence::copy_tokens(int first, std::span<TokenId> out) const {
  for (size_t position = first; TokenId & token : out) {
    token = position < prompt->size() ? (*prompt)[position] : answer[position - prompt->size()];
    ++position;
  }
}

std::array<TokenId, kPageTokens> Scheduler::Sequence::tokens_of_page(size_t index) const {
  std::array<TokenId, kPageTokens> tokens{};
  copy_tokens(static_cast<int>(index) * kPageTokens, tokens);
  return tokens;
}

void Scheduler::add(NewSequence sequence) {
  const SequenceId id = sequence.id;
  const Sequence& added = sequences_.emplace(id, Sequence{std::move(sequence)}).first->second;
  waiting_.add(id, added.caller, added.size());
}

void Scheduler::append(SequenceId id, TokenId token) {
  Sequence& sequence = sequences_.at(id);
  sequence.answer.push_back(token);
  sequence.generating = true;
  sequence.awaits_token = false;
}

void Scheduler::remove(SequenceId id) {
  Sequence& sequence = sequences_.at(id);
  if (!sequence.pages.empty()) std::erase(running_, &sequence);
  release_pages(sequence);
  waiting_.remove(id, sequence.caller);
  sequences_.erase(id);
}

void Scheduler::confirm(const ScheduledStep::Entry& entry) {
  Sequence& sequence = sequences_.at(entry.sequence);
  // It may have been pre-empted since.
  if (entry.is_draft && !sequence.pages.empty()) sequence.cached = entry.cached_tokens;
  for (int& page = sequence.shared_pages; page < std::min(entry.cached_tokens, sequence.cached) / kPageTokens; ++page) {
    sequence.prefix = pool_.describe(sequence.pages[page], sequence.prefix, sequence.tokens_of_page(page));
  }
}

// The last page first, so that the cache loses the ends of prefixes before their beginnings.
void Scheduler::release_pages(Sequence& sequence) {
  for (; !sequence.pages.empty(); sequence.pages.pop_back()) pool_.release(sequence.pages.back());
  sequence.cached = 0;
  sequence.shared_pages = 0;
  sequence.prefix = PagePool::kEmptyPrefix;
}

bool Scheduler::admit() {
  if (waiting_.empty() || std::ssize(running_) >= int64_t{limits_.max_sequences} * limits_.steps_in_flight)
    return false;
  Sequence& sequence = sequences_.at(waiting_.front());
  if (sequence.awaits_token) return false;

  // The last token is always computed, since its logits are wanted.
  std::vector<PagePool::Match> matches;
  PagePool::Prefix prefix = PagePool::kEmptyPrefix;
  size_t needed = pages_for(sequence.size());
  while (std::ssize(matches) < (sequence.size() - 1) / kPageTokens) {
    const std::optional<PagePool::Match> match = pool_.find(prefix, sequence.tokens_of_page(matches.size()));
    if (!match) break;
    prefix = matches.emplace_back(*match).prefix;
    if (pool_.is_held(match->page)) --needed;
  }
  // A spare page for each running sequence, or the newcomer would be pre-empted at once.
  if (needed + running_.size() > static_cast<size_t>(pool_.available())) return false;

  for (const PagePool::Match& match : matches) pool_.hold(sequence.pages.emplace_back(match.page));
  while (sequence.pages.size() < pages_for(sequence.size())) sequence.pages.push_back(pool_.take());
  sequence.prefix = prefix;
  sequence.shared_pages = static_cast<int>(matches.size());
  sequence.cached = sequence.shared_pages * kPageTokens;
  sequence.reused = sequence.reused.value_or(sequence.cached);
  running_.push_back(&sequence);
  waiting_.start(sequence.id, sequence.caller, sequence.size());
  return true;
}

/// The youngest sequence of the caller that has the most, but never the oldest of all. It may be null.
Scheduler::Sequence* Scheduler::choose_victim() const {
  Sequence* victim = nullptr;
  int most = 0;
  for (size_t index = 1; index < running_.size(); ++index) {
    const int count = waiting_.running(running_[index]->caller);
    if (count >= most) victim = running_[index];
    most = std::max(most, count);
  }
  return victim;
}

void Scheduler::preempt(Sequence& sequence) {
  release_pages(sequence);
  waiting_.preempt(sequence.id, sequence.caller);
  std::erase(running_, &sequence);
  ++preemptions_;
}

/// Starts the first in line at the cost of callers that have at least two sequences more than its own.
void Scheduler::admit_in_place_of_others() {
  if (waiting_.empty()) return;
  const Sequence& first = sequences_.at(waiting_.front());
  const auto fair_victim = [&] {
    Sequence* victim = choose_victim();
    const bool is_fair = victim != nullptr && waiting_.running(victim->caller) >= waiting_.running(first.caller) + 2;
    return is_fair ? victim : nullptr;
  };
  if (first.awaits_token || fair_victim() == nullptr) return;
  while (!admit()) {
    Sequence* victim = fair_victim();
    if (victim == nullptr) return;
    preempt(*victim);
  }
}

/// Finds a page for a running sequence's newest token, at the cost of others if need be.
bool Scheduler::make_room(Sequence& sequence) {
  if (sequence.pages.size() >= pages_for(sequence.size())) return true;
  while (pool_.available() == 0) {
    Sequence* victim = choose_victim();
    if (victim == nullptr || victim == &sequence) return false;
    preempt(*victim);
  }
  sequence.pages.push_back(pool_.take());
  return true;
}

void Scheduler::add_chunk(ScheduledStep& step, Sequence& sequence, int count) {
  const auto pages = sequence.pages.begin();
  SequenceChunk& chunk = step.batch.chunks.emplace_back(SequenceChunk{
      sequence.cached, std::vector<TokenId>(count), {pages, pages + ceil_div(sequence.cached + count, kPageTokens)}});
  sequence.copy_tokens(sequence.cached, chunk.tokens);
  sequence.cached += count;
  sequence.awaits_token = sequence.pending() == 0;
  step.entries.push_back({sequence.id, sequence.cached, sequence.reused.value_or(0), sequence.awaits_token});
}

void Scheduler::add_decodes(ScheduledStep& step) {
  // Decoding sequences are shared evenly among the steps in flight, so that every stage has work.
  const auto generating = static_cast<int>(std::ranges::count_if(running_, &Sequence::generating));
  const int most = std::min(limits_.max_sequences, ceil_div(generating, limits_.steps_in_flight));
  std::vector<Sequence*> chosen;
  for (Sequence* sequence : std::vector(running_)) {
    if (std::ssize(chosen) < most && sequence->decodes() && make_room(*sequence)) chosen.push_back(sequence);
  }
  // Making room for one may have pre-empted another.
  for (Sequence* sequence : chosen) {
    if (sequence->decodes()) add_chunk(step, *sequence, 1);
  }
}

/// The sequences whose prompts are being read, and as many new ones as the budget has room for.
std::vector<Scheduler::Sequence*> Scheduler::choose_prompts(int budget, int most, bool admits) {
  std::vector<Sequence*> prompts;
  int64_t tokens = 0;
  int shortest = std::numeric_limits<int>::max();
  const auto take = [&](Sequence* sequence) {
    prompts.push_back(sequence);
    tokens += sequence->pending();
    shortest = std::min(shortest, sequence->pending());
  };
  for (Sequence* sequence : running_) {
    if (sequence->pending() > 0 && !sequence->decodes()) take(sequence);
  }
  while (admits && !waiting_.empty() && std::ssize(prompts) < most) {
    const bool has_room = tokens < budget || is_much_shorter(sequences_.at(waiting_.front()).size(), shortest);
    if (!has_room || !admit()) break;
    take(running_.back());
  }
  return prompts;
}

void Scheduler::add_chunks(ScheduledStep& step, int budget, bool admits) {
  const int most = limits_.max_sequences - static_cast<int>(step.entries.size());
  if (budget <= 0 || most == 0) return;
  const std::vector<Sequence*> prompts = choose_prompts(budget, most, admits);
  for (int index = 0; index < std::min<int64_t>(most, std::ssize(prompts)) && budget > 0; ++index) {
    const int pending = prompts[index]->pending();
    // One that cannot end in this step leaves up to half of it to much shorter ones.
    int left_over = 0;
    for (int later = index + 1; pending > budget && later < std::min<int64_t>(most, std::ssize(prompts)); ++later) {
      const int tokens = prompts[later]->pending();
      if (is_much_shorter(tokens, pending)) left_over = std::min(left_over + tokens, budget / 2);
    }
    const int count = std::min(pending, budget - left_over);
    add_chunk(step, *prompts[index], count);
    step.prompt_tokens += count;
    budget -= count;
  }
}

std::optional<ScheduledStep> Scheduler::next_step(int paced_tokens) {
  admit_in_place_of_others();
  const bool paces = std::ranges::any_of(running_, [](const Sequence* sequence) {
    return sequence->paced && sequence->generating && sequence->pending() <= 1;
  });

  ScheduledStep step{.batch = {.step = next_step_}};
  const int64_t earlier_preemptions = preemptions_;
  add_decodes(step);
  const int spare_tokens = limits_.step_tokens - static_cast<int>(step.entries.size());
  const int least_tokens = step.entries.empty() ? kPageTokens : 0;
  const int budget = paces ? std::min(std::max(paced_tokens, least_tokens), spare_tokens) : spare_tokens;
  // Where pages have just run out, a newcomer would only be pre-empted too.
  add_chunks(step, budget, /*admits=*/preemptions_ == earlier_preemptions);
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
    std::vector<int32_t>& pages = sequences_.at(entry.sequence).pages;
    // A spare page stays for each of the other running sequences.
    while (pages.size() < pages_for(entry.cached_tokens + draft.size()) && pool_.available() >= std::ssize(running_)) {
      pages.push_back(pool_.take());
    }
    draft.resize(std::min(draft.size(), pages.size() * kPageTokens - entry.cached_tokens));

    entry.is_draft = true;
    for (const TokenId token : draft) {
      const int position = entry.cached_tokens++;
      step.batch.chunks.push_back({position, {token}, {pages.begin(), pages.begin() + position / kPageTokens + 1}});
      step.entries.push_back(entry);
      step.batch.chained = true;
    }
  }
  choose_bucket(step.batch);
}

}  // namespace lockstep
