#include "engine/runtime/scheduler.h"

#include <algorithm>
#include <utility>

#include "engine/base/range.h"

namespace lockstep {
namespace {

size_t pages_for(size_t tokens) { return ceil_div<size_t>(tokens, kPageTokens); }

}  // namespace

PagePool::Tokens Scheduler::Sequence::tokens_of_page(size_t index) const {
  return std::span(tokens).subspan(index * kPageTokens).first<kPageTokens>();
}

void Scheduler::add(SequenceId id, std::vector<TokenId> prompt) { waiting_.push_back({id, std::move(prompt)}); }

Scheduler::Sequence* Scheduler::find(SequenceId id) {
  if (!running_.empty() && id <= running_.back().id) return &*std::ranges::lower_bound(running_, id, {}, &Sequence::id);
  return &*std::ranges::lower_bound(waiting_, id, {}, &Sequence::id);
}

void Scheduler::append(SequenceId id, TokenId token) {
  Sequence& sequence = *find(id);
  sequence.tokens.push_back(token);
  sequence.generating = true;
  sequence.awaits_token = false;
}

void Scheduler::remove(SequenceId id) {
  if (const auto running = std::ranges::find(running_, id, &Sequence::id); running != running_.end()) {
    release_pages(*running);
    running_.erase(running);
  } else {
    std::erase_if(waiting_, [&](const Sequence& waiting) { return waiting.id == id; });
  }
}

void Scheduler::confirm(const ScheduledStep::Entry& entry) {
  Sequence& sequence = *find(entry.sequence);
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
  if (waiting_.empty() || waiting_.front().awaits_token) return false;
  if (std::ssize(running_) >= int64_t{limits_.max_sequences} * limits_.steps_in_flight) return false;
  Sequence& sequence = waiting_.front();

  // The last token is always computed, since its logits are wanted.
  std::vector<PagePool::Match> matches;
  PagePool::Prefix prefix = PagePool::kEmptyPrefix;
  size_t needed = pages_for(sequence.tokens.size());
  while (matches.size() < (sequence.tokens.size() - 1) / kPageTokens) {
    const std::optional<PagePool::Match> match = pool_.find(prefix, sequence.tokens_of_page(matches.size()));
    if (!match) break;
    prefix = matches.emplace_back(*match).prefix;
    if (pool_.is_held(match->page)) --needed;
  }
  // A spare page for each running sequence, or the newcomer would be pre-empted at once.
  if (needed + running_.size() > static_cast<size_t>(pool_.available())) return false;

  for (const PagePool::Match& match : matches) pool_.hold(sequence.pages.emplace_back(match.page));
  while (sequence.pages.size() < pages_for(sequence.tokens.size())) sequence.pages.push_back(pool_.take());
  sequence.prefix = prefix;
  sequence.shared_pages = static_cast<int>(matches.size());
  sequence.cached = sequence.shared_pages * kPageTokens;
  sequence.reused = sequence.reused.value_or(sequence.cached);
  running_.push_back(std::move(sequence));
  waiting_.pop_front();
  return true;
}

/// Finds a page for a running sequence's newest token, at the cost of younger ones if need be.
bool Scheduler::make_room(size_t index) {
  Sequence& sequence = running_[index];
  if (sequence.pages.size() >= pages_for(sequence.tokens.size())) return true;
  while (pool_.available() == 0 && running_.size() > index + 1) {
    release_pages(running_.back());
    waiting_.push_front(std::move(running_.back()));
    running_.pop_back();
    ++preemptions_;
  }
  if (pool_.available() == 0) return false;
  sequence.pages.push_back(pool_.take());
  return true;
}

void Scheduler::add_segment(ScheduledStep& step, Sequence& sequence, int count) {
  const auto first = sequence.tokens.begin() + sequence.cached;
  const auto pages = sequence.pages.begin();
  step.batch.segments.push_back(
      {sequence.cached, {first, first + count}, {pages, pages + ceil_div(sequence.cached + count, kPageTokens)}});
  sequence.cached += count;
  sequence.awaits_token = sequence.pending() == 0;
  step.entries.push_back({sequence.id, sequence.cached, sequence.reused.value_or(0), sequence.awaits_token});
}

std::optional<ScheduledStep> Scheduler::next_step(int paced_tokens) {
  // Decoding sequences are shared evenly among the steps in flight, so that every stage has work.
  const auto generating = static_cast<int>(std::ranges::count_if(running_, &Sequence::generating));
  int decodes_left = std::min({limits_.max_sequences, ceil_div(generating, limits_.steps_in_flight),
                               static_cast<int>(std::ranges::count_if(running_, &Sequence::decodes))});
  int chunks_left = limits_.max_sequences - decodes_left;
  const size_t started = running_.size();
  const int prompt_budget =
      std::min(limits_.step_tokens - decodes_left, generating > 0 ? paced_tokens : limits_.step_tokens);
  int prompt_tokens = 0;

  ScheduledStep step{.batch = {.step = next_step_}};
  const auto takes_prompts = [&] { return chunks_left > 0 && prompt_tokens < prompt_budget; };
  // One that was pre-empted in this step does not start again in it.
  const auto admits = [&] { return running_.size() >= started && takes_prompts() && admit(); };
  for (size_t index = 0; index < running_.size() || admits(); ++index) {
    const bool decodes = index < started && running_[index].decodes();
    if (running_[index].awaits_token || (decodes ? decodes_left == 0 : !takes_prompts()) || !make_room(index)) continue;
    const int count = decodes ? 1 : std::min(running_[index].pending(), prompt_budget - prompt_tokens);
    --(decodes ? decodes_left : chunks_left);
    if (!decodes) prompt_tokens += count;
    add_segment(step, running_[index], count);
  }
  if (step.entries.empty()) return std::nullopt;

  ++next_step_;

  if (generating > 0) step.paced_tokens = prompt_tokens;
  choose_bucket(step.batch);
  return step;
}

void Scheduler::choose_bucket(Batch& batch) const {
  const int segments = static_cast<int>(batch.segments.size());
  if (limits_.uses_buckets && batch.live_rows() == segments) batch.bucket = bucket_for(segments, limits_.max_sequences);
}

void Scheduler::add_drafts(ScheduledStep& step, std::span<std::vector<TokenId>> drafts) {
  if (std::ranges::all_of(drafts, &std::vector<TokenId>::empty)) return;
  std::vector<Segment> segments = std::exchange(step.batch.segments, {});
  const std::vector<ScheduledStep::Entry> entries = std::exchange(step.entries, {});
  for (size_t index = 0; index < entries.size(); ++index) {
    step.batch.segments.push_back(std::move(segments[index]));
    ScheduledStep::Entry entry = step.entries.emplace_back(entries[index]);
    std::vector<TokenId>& draft = drafts[index];
    std::vector<int32_t>& pages = find(entry.sequence)->pages;
    // A spare page stays for each of the other running sequences.
    while (pages.size() < pages_for(entry.cached_tokens + draft.size()) && pool_.available() >= std::ssize(running_)) {
      pages.push_back(pool_.take());
    }
    draft.resize(std::min(draft.size(), pages.size() * kPageTokens - entry.cached_tokens));

    entry.is_draft = true;
    for (const TokenId token : draft) {
      const int position = entry.cached_tokens++;
      step.batch.segments.push_back({position, {token}, {pages.begin(), pages.begin() + position / kPageTokens + 1}});
      step.entries.push_back(entry);
      step.batch.chained = true;
    }
  }
  choose_bucket(step.batch);
}

}  // namespace lockstep
