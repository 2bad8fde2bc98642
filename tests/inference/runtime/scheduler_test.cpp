#include "engine/inference/runtime/scheduling/scheduler.h"

#include <deque>
#include <map>
#include <numeric>
#include <random>
#include <utility>

#include <gtest/gtest.h>

#include "engine/base/hash.h"

namespace lockstep {
namespace {

using Tokens = std::vector<TokenId>;

/// Without a caller, the sequence is one by itself.
void add(Scheduler& scheduler, SequenceId id, Tokens prompt, std::optional<int64_t> caller = {}, bool paced = true) {
  scheduler.add({id, {std::make_shared<const Tokens>(std::move(prompt))}, caller.value_or(~id), paced});
}

ScheduledStep next(Scheduler& scheduler, int paced_tokens = 1000) {
  return scheduler.next_step(paced_tokens).value_or(ScheduledStep{});
}

TEST(Scheduler, APromptIsPrefilledInPacedChunksBesideRunningDecodes) {
  KvCacheManager cache{{.pages = 100}};
  Scheduler scheduler({.max_sequences = 4, .step_tokens = 10, .uses_buckets = true}, cache);
  add(scheduler, 1, {7, 8, 9});
  EXPECT_EQ(next(scheduler, 2).batch.rows(), 3) << "nobody is waiting, so there is no pacing";
  add(scheduler, 2, Tokens(20, 3));
  for (const auto& [pace, chunk] : {std::pair(1000, 9), {5, 5}, {1000, 6}}) {
    scheduler.append(1, 4);
    const ScheduledStep step = next(scheduler, pace);
    EXPECT_EQ(step.batch.chunks.at(0).tokens, Tokens{4});
    EXPECT_EQ(step.batch.chunks.at(1).tokens.size(), chunk);
    EXPECT_EQ(step.entries.at(1).needs_token, chunk == 6);
  }
  scheduler.append(1, 4);
  scheduler.append(2, 4);
  add(scheduler, 3, {1});
  const Batch batch = next(scheduler).batch;
  EXPECT_EQ(batch.step, 4);
  EXPECT_EQ(batch.bucket, 4);
  EXPECT_EQ(batch.chunks.at(1).first_position, 20);
}

TEST(Scheduler, APrefixIsSharedOnceConfirmedAndOutlivesItsSequence) {
  KvCacheManager cache{{.pages = 100}};
  Scheduler scheduler({.max_sequences = 8, .step_tokens = 100}, cache);
  ScheduledStep step;
  const auto reused_by = [&](SequenceId id, const Tokens& prompt) {
    add(scheduler, id, prompt);
    step = next(scheduler);
    return step.batch.chunks.at(0).first_position;
  };
  Tokens prompt(50, 3);
  EXPECT_EQ(reused_by(0, prompt), 0);
  EXPECT_EQ(reused_by(1, prompt), 0) << "the first step could yet turn out to hold NaN";
  scheduler.confirm(step.entries.at(0));
  scheduler.remove(0);
  scheduler.remove(1);
  EXPECT_EQ(cache.held_tokens(), 0);
  EXPECT_EQ(reused_by(2, prompt), 48);
  EXPECT_EQ(reused_by(3, Tokens(48, 3)), 32) << "the last token is computed for its logits";
  prompt[20] = 4;
  EXPECT_EQ(reused_by(4, prompt), 16);
}

TEST(Scheduler, ADraftFollowsItsSequenceAndOnlyAcceptedTokensAreShared) {
  KvCacheManager cache{{.pages = 100}};
  Scheduler scheduler({.max_sequences = 8, .step_tokens = 100, .uses_buckets = true}, cache);
  Tokens text(13, 3);
  add(scheduler, 0, text);
  scheduler.confirm(next(scheduler).entries.at(0));
  scheduler.append(0, 3);
  ScheduledStep step = next(scheduler);
  std::vector<Tokens> drafts{{3, 3, 3, 3}};
  scheduler.add_drafts(step, drafts);
  EXPECT_TRUE(step.batch.chained);
  EXPECT_EQ(step.batch.bucket, 8);
  ASSERT_EQ(step.batch.chunks.size(), 5);
  EXPECT_EQ(step.batch.chunks[2].pages.size(), 1);
  EXPECT_EQ(step.batch.chunks[3].first_position, 16);
  EXPECT_EQ(step.batch.chunks[3].pages.size(), 2);

  scheduler.confirm(step.entries[0]);
  scheduler.append(0, 3);
  scheduler.confirm(step.entries[1]);
  scheduler.append(0, 4);
  EXPECT_EQ(cache.held_tokens(), 32);
  for (size_t row = 2; row < 5; ++row) scheduler.reject(step.entries[row]);
  EXPECT_EQ(cache.held_tokens(), 16);
  text.resize(20, 3);
  add(scheduler, 1, text);
  step = next(scheduler);
  EXPECT_EQ(step.batch.chunks.at(0).first_position, 15);
  EXPECT_EQ(step.batch.chunks.at(1).first_position, 0) << "the first page ends with a rejected token";

  scheduler.confirm(step.entries[0]);
  text[15] = 4;
  add(scheduler, 2, text);
  EXPECT_EQ(next(scheduler).batch.chunks.at(0).first_position, 16);
}

TEST(Scheduler, ADraftIsCutShortWherePagesAreScarce) {
  KvCacheManager cache{{.pages = 3}};
  Scheduler scheduler({.max_sequences = 8, .step_tokens = 100}, cache);
  for (const SequenceId id : {0, 1}) add(scheduler, id, Tokens(13, 1));
  next(scheduler);
  for (const SequenceId id : {0, 1}) scheduler.append(id, 1);
  ScheduledStep step = next(scheduler);
  std::vector<Tokens> drafts{{5, 6, 7, 8}, {}};
  scheduler.add_drafts(step, drafts);
  EXPECT_EQ(drafts[0], (Tokens{5, 6}));
  EXPECT_EQ(step.entries.size(), 4);
  EXPECT_EQ(cache.held_tokens(), 32);
}

TEST(Scheduler, StagesGetDifferentSequencesAtOnce) {
  KvCacheManager cache{{.pages = 100}};
  Scheduler scheduler({.max_sequences = 8, .step_tokens = 100, .stages = 2}, cache);
  for (SequenceId id = 0; id < 6; ++id) add(scheduler, id, {1, 2});
  EXPECT_EQ(next(scheduler).entries.size(), 6);
  for (SequenceId id = 0; id < 6; ++id) scheduler.append(id, 1);
  EXPECT_EQ(next(scheduler).entries.size(), 3);
  EXPECT_EQ(next(scheduler).entries.at(0).sequence, 3);
  EXPECT_FALSE(scheduler.next_step(100));
}

/// Runs a step, in which every sequence that needs a token gets one, and returns the tokens that each had in it.
std::map<SequenceId, int> step_on(Scheduler& scheduler) {
  const ScheduledStep step = next(scheduler);
  std::map<SequenceId, int> tokens;
  for (size_t index = 0; index < step.entries.size(); ++index) {
    const ScheduledStep::Entry& entry = step.entries[index];
    tokens[entry.sequence] = static_cast<int>(step.batch.chunks[index].tokens.size());
    scheduler.confirm(entry);
    if (entry.needs_token) scheduler.append(entry.sequence, 1);
  }
  return tokens;
}

TEST(Scheduler, AStepCanBePlannedBeforeItsTokenIsChosen) {
  KvCacheManager cache{{.pages = 100}};
  Scheduler scheduler({.max_sequences = 4, .step_tokens = 100}, cache);
  add(scheduler, 0, {1, 2});
  Tokens text(kPageTokens - 1, 3);
  add(scheduler, 1, text);
  const ScheduledStep first = next(scheduler);
  scheduler.expect_token(1, 1);
  const ScheduledStep second = next(scheduler);
  ASSERT_EQ(second.awaited.size(), 1);
  EXPECT_EQ(second.awaited[0].chunk, 0);
  EXPECT_EQ(second.awaited[0].earlier_chunk, 1);
  EXPECT_EQ(second.batch.chunks.at(0).first_position, kPageTokens - 1);

  scheduler.confirm(first.entries.at(1));
  scheduler.append(1, 9);
  EXPECT_FALSE(scheduler.next_step(100)) << "that token is under way already";
  scheduler.confirm(second.entries.at(0));
  text.insert(text.end(), {9, 4});
  add(scheduler, 2, text);
  EXPECT_EQ(next(scheduler).batch.chunks.at(0).first_position, kPageTokens) << "the page is cached by the real token";
}

TEST(Scheduler, ABatchIsNotPaced) {
  KvCacheManager cache{{.pages = 100}};
  Scheduler scheduler({.max_sequences = 4, .step_tokens = 100}, cache);
  add(scheduler, 0, {1}, 1, /*paced=*/false);
  step_on(scheduler);
  add(scheduler, 1, Tokens(500, 2), 1, /*paced=*/false);
  EXPECT_EQ(next(scheduler, 16).prompt_tokens, 99);
}

/// A GPU's scheduler, in which ten streams of caller 0 have their first token.
class StepSizes : public testing::Test {
 protected:
  static constexpr int kStreams = 10;
  static constexpr int kPacedTokens = 1500;

  StepSizes() {
    add_prompts(kStreams, 2, 0);
    rows();
  }

  void add_prompts(int count, int tokens, std::optional<int64_t> caller = {}) {
    for (; count > 0; --count, ++next_id)
      add(scheduler, next_id, Tokens(tokens, static_cast<TokenId>(next_id)), caller);
  }

  /// Of the next step, after which only the ten go on.
  int rows() {
    const ScheduledStep step = next(scheduler, kPacedTokens);
    for (const ScheduledStep::Entry& entry : step.entries) {
      scheduler.confirm(entry);
      if (!entry.needs_token) continue;
      entry.sequence < kStreams ? scheduler.append(entry.sequence, 1) : scheduler.remove(entry.sequence);
    }
    return step.batch.live_rows();
  }

  KvCacheManager cache{{.pages = 50'000 / kPageTokens}};
  Scheduler scheduler{{.max_sequences = 512, .step_tokens = 8192, .uses_buckets = true}, cache};
  SequenceId next_id = 0;
};

TEST_F(StepSizes, AShortBacklogIsReadInShortStepsOfWholeTiles) {
  add_prompts(1, 1600, 1);
  EXPECT_EQ(rows(), 512);
  EXPECT_EQ(rows(), 512);
  EXPECT_EQ(rows(), kStreams + 1600 - 2 * (512 - kStreams)) << "a small rest gets no step of its own";
}

TEST_F(StepSizes, AnotherCallersBacklogIsReadAtTheStreamsPace) {
  add_prompts(200, 128, 1);
  for (int step = 0; step < 3; ++step) EXPECT_EQ(rows(), 1280);
}

TEST_F(StepSizes, EarlierStreamsKeepTheirPaceInABurstOfCalls) {
  for (int step = 0; step < 10; ++step) rows();
  add_prompts(200, 128);
  for (int step = 0; step < 3; ++step) EXPECT_EQ(rows(), 1280);
}

TEST_F(StepSizes, ABurstOfCallsIsReadInLongSteps) {
  add_prompts(200, 128);
  rows();
  EXPECT_EQ(rows(), 8192);
}

TEST_F(StepSizes, ACallersOwnBurstIsReadInLongSteps) {
  add_prompts(200, 128, 0);
  rows();
  EXPECT_EQ(rows(), 8192);
}

TEST_F(StepSizes, ABacklogBeyondTheCacheIsReadSteadily) {
  add_prompts(58, 1000);
  rows();
  for (int step = 0; step < 3; ++step) EXPECT_EQ(rows(), 2048);
  rows();
  EXPECT_EQ(rows(), 8192) << "the rest now fits";
}

TEST(Scheduler, ANewCallerStartsAtOnceWhereAnotherHoldsEveryRowOrPage) {
  for (const auto& [pages, rows] : {std::pair(1000, 8), {24, 64}}) {
    KvCacheManager cache{{.pages = pages}};
    Scheduler scheduler({.max_sequences = rows, .step_tokens = 1000}, cache);
    for (SequenceId id = 0; id < 128; ++id) add(scheduler, id, Tokens(20, static_cast<TokenId>(id)), 1);
    for (int step = 0; step < 3; ++step) EXPECT_EQ(step_on(scheduler).size(), 8);
    add(scheduler, 128, Tokens(100, 500), 2);
    for (int step = 0; step < 100; ++step) {
      const std::map<SequenceId, int> tokens = step_on(scheduler);
      ASSERT_TRUE(tokens.contains(128) && tokens.contains(0)) << "step " << step << " with " << pages << " pages";
    }
  }
}

TEST(Scheduler, CallersComeToHoldEqualSharesAndALoneSequenceKeepsItsRow) {
  KvCacheManager cache{{.pages = 1000}};
  Scheduler scheduler({.max_sequences = 8, .step_tokens = 1000}, cache);
  for (SequenceId id = 0; id < 100; ++id) add(scheduler, id, {1}, 1);
  step_on(scheduler);
  for (SequenceId id = 100; id < 200; ++id) add(scheduler, id, {1}, 2);
  for (int step = 0; step < 8; ++step) step_on(scheduler);
  EXPECT_EQ(std::ranges::count_if(step_on(scheduler), [](const auto& entry) { return entry.first >= 100; }), 4);
  EXPECT_EQ(scheduler.preemptions(), 4);

  for (SequenceId id = 200; id < 300; ++id) add(scheduler, id, {1});
  for (int step = 0; step < 20; ++step) step_on(scheduler);
  EXPECT_EQ(scheduler.preemptions(), 10) << "down to one for each caller, and no further";
}

TEST(Scheduler, ANewCallerPassesABacklogOfSequencesThatEndAtOnce) {
  KvCacheManager cache{{.pages = 1000}};
  Scheduler scheduler({.max_sequences = 1, .step_tokens = 100}, cache);
  for (SequenceId id = 0; id < 100; ++id) add(scheduler, id, Tokens(10, 1), 1);
  scheduler.remove(next(scheduler).entries.at(0).sequence);
  add(scheduler, 100, Tokens(10, 2), 2);
  std::vector<SequenceId> started;
  for (int step = 0; step < 3; ++step) scheduler.remove(started.emplace_back(next(scheduler).entries.at(0).sequence));
  EXPECT_EQ(started, (std::vector<SequenceId>{1, 100, 2}));
}

TEST(Scheduler, AShortPromptPassesLongOnesAndALongOneIsNotStarved) {
  KvCacheManager cache{{.pages = 10000}};
  Scheduler scheduler({.max_sequences = 8, .step_tokens = 100}, cache);
  for (SequenceId id = 0; id < 5; ++id) add(scheduler, id, Tokens(2000, static_cast<TokenId>(id)));
  EXPECT_EQ(step_on(scheduler), (std::map<SequenceId, int>{{0, 100}}));
  add(scheduler, 5, Tokens(30, 9));
  EXPECT_EQ(step_on(scheduler), (std::map<SequenceId, int>{{0, 70}, {5, 30}}));
  scheduler.remove(5);

  bool last_has_started = false;
  for (SequenceId id = 6; id < 1000 && !last_has_started; ++id) {
    add(scheduler, id, Tokens(30, static_cast<TokenId>(id)));
    for (const auto& [sequence, tokens] : step_on(scheduler)) {
      last_has_started = last_has_started || sequence == 4;
      if (tokens == 1) scheduler.remove(sequence);
    }
  }
  EXPECT_TRUE(last_has_started);
}

/// Stands in for the ranks: a cache that notes which history each of its places holds.
class SimulatedJob {
 public:
  SimulatedJob(const SchedulerLimits& limits, const CacheShape& shape, unsigned seed)
      : cache(shape), scheduler(limits, cache), limits_(limits), shape_(shape), random_(seed) {
    for (SequenceId id = 0; id < 150; ++id) {
      // A window's pages run out only where sequences start short, and then grow.
      const int longest = shape.window > 0 && id % 8 != 0 ? kPageTokens : shape.pages * 5;
      Tokens& tokens = sequences[id] = Tokens(random_() % longest, static_cast<TokenId>(random_() % 2));
      tokens.resize(tokens.size() + 1 + random_() % 30, static_cast<TokenId>(random_() % 5));
      max_lengths_[id] = tokens.size() + 1 + random_() % 100;
      add(scheduler, id, tokens, seed % 2 == 0 ? id : random_() % 4 + id / 50);
    }
  }

  void run(const ScheduledStep& step) {
    ASSERT_LE(step.entries.size(), limits_.max_sequences);
    ASSERT_LE(step.batch.live_rows(), limits_.step_tokens);
    for (size_t i = 0; i < step.entries.size(); ++i) {
      const uint64_t history = compute(step.batch.chunks[i]);
      const auto& [id, cached, reused, needs_token, is_draft, scores] = step.entries[i];
      if (!sequences.contains(id)) continue;
      Tokens& tokens = sequences[id];
      if (is_draft && (std::ssize(tokens) != cached || tokens.back() != step.batch.chunks[i].tokens[0])) {
        scheduler.reject(step.entries[i]);
        continue;
      }
      if (is_draft) ++accepted;
      reused_tokens += reused;
      ASSERT_EQ(history, std::accumulate(tokens.begin(), tokens.begin() + cached, uint64_t{0}, hash_combine));
      ASSERT_TRUE(!needs_token || cached == std::ssize(tokens));
      scheduler.confirm(step.entries[i]);
      if (needs_token) scheduler.append(id, tokens.emplace_back(random_() % 2));
      if (tokens.size() == max_lengths_[id] || random_() % 200 == 0) {
        scheduler.remove(id);
        sequences.erase(id);
      }
    }
  }

  /// Fills a decode step with guesses, each of which is right half the time.
  void draft(ScheduledStep& step) {
    if (step.batch.live_rows() != std::ssize(step.entries)) return;
    std::vector<Tokens> drafts(step.entries.size());
    for (size_t row = drafts.size(); std::cmp_less(row, limits_.max_sequences); ++row) {
      const size_t index = random_() % drafts.size();
      const ScheduledStep::Entry& entry = step.entries[index];
      const bool fits = entry.computed_tokens + drafts[index].size() + 1 < max_lengths_[entry.sequence];
      if (entry.needs_token && fits) drafts[index].push_back(static_cast<TokenId>(random_() % 2));
    }
    scheduler.add_drafts(step, drafts);
  }

  KvCacheManager cache;
  Scheduler scheduler;
  std::map<SequenceId, Tokens> sequences;
  int accepted = 0;
  int reused_tokens = 0;

 private:
  /// Reads the whole context, as attention does, and writes the chunk's own places.
  uint64_t compute(const SequenceChunk& chunk) {
    uint64_t history = 0;
    for (int position = 0; position < chunk.first_position + std::ssize(chunk.tokens); ++position) {
      auto& [token, before] = places_[chunk.pages.at(position / kPageTokens) * kPageTokens + position % kPageTokens];
      if (position >= chunk.first_position) {
        token = chunk.tokens[position - chunk.first_position];
        before = history;
      }
      history = before == history ? hash_combine(history, token) : 0;
      if (shape_.window > 0) use_window(chunk, position, history);
      if (shape_.states > 0) use_state(chunk, position, history);
    }
    return history;
  }

  /// `history` includes the token at `position`.
  void use_window(const SequenceChunk& chunk, int position, uint64_t history) {
    if (position / kPageTokens < first_window_page(chunk.first_position, shape_.window)) return;
    const int32_t page = chunk.window_pages.at(position / kPageTokens);
    uint64_t& place = window_places_.at(page * kPageTokens + position % kPageTokens);
    if (position >= chunk.first_position) place = history;
    ASSERT_EQ(place, history);
  }

  void use_state(const SequenceChunk& chunk, int position, uint64_t history) {
    ASSERT_EQ(chunk.state == kZeroState, chunk.first_position == 0);
    ASSERT_EQ(chunk.saves.back().length, chunk.first_position + std::ssize(chunk.tokens));
    ASSERT_TRUE(position + 1 != chunk.first_position || states_.at(chunk.state) == history);
    for (const StateSave& save : chunk.saves) {
      if (save.length == position + 1) states_.at(save.slot) = history;
    }
  }

  SchedulerLimits limits_;
  CacheShape shape_;
  std::vector<uint64_t> window_places_ = std::vector<uint64_t>(static_cast<size_t>(shape_.window_pages) * kPageTokens);
  std::vector<uint64_t> states_ = std::vector<uint64_t>(shape_.states);
  std::mt19937 random_;
  std::map<SequenceId, size_t> max_lengths_;
  std::map<int, std::pair<TokenId, uint64_t>> places_;
};

TEST(Scheduler, UnderPressureEverySequenceEndsAndReadsOnlyItsOwnHistory) {
  constexpr std::array kShapes{
      CacheShape{.pages = 12}, CacheShape{.pages = 14, .states = 4},
      CacheShape{.pages = 60, .window = 20, .window_pages = 2 * pages_of_window(20)},
      CacheShape{.pages = 60, .window = 1, .window_pages = pages_of_window(1) + 3, .states = 7}};
  for (unsigned seed = 0; seed < 6 * kShapes.size(); ++seed) {
    SCOPED_TRACE(seed);
    const int stages = 1 + static_cast<int>(seed % 3);
    const bool drafts = seed % 6 >= 3;
    SimulatedJob job({.max_sequences = 5, .step_tokens = 24, .stages = stages}, kShapes[seed / 6], seed);
    std::deque<ScheduledStep> microbatches;
    while (job.scheduler.has_work() && !HasFatalFailure()) {
      std::optional<ScheduledStep> step = job.scheduler.next_step(job.sequences.size() % 3 == 0 ? 0 : 16);
      if (step && drafts) job.draft(*step);
      if (step) microbatches.push_back(*step);
      if (step && std::ssize(microbatches) < stages) continue;
      ASSERT_FALSE(microbatches.empty()) << "deadlock";
      job.run(microbatches.front());
      microbatches.pop_front();
    }
    EXPECT_TRUE(job.sequences.empty());
    EXPECT_EQ(job.cache.held_tokens(), 0);
    EXPECT_GT(job.scheduler.preemptions(), 10);
    EXPECT_EQ(job.accepted > 500, drafts);
    EXPECT_GT(job.reused_tokens, 0);
  }
}

}  // namespace
}  // namespace lockstep
