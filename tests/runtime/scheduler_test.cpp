#include "engine/runtime/scheduler.h"

#include <map>
#include <numeric>
#include <random>
#include <utility>

#include <gtest/gtest.h>

#include "engine/base/hash.h"
#include "engine/runtime/pacer.h"
#include "engine/runtime/step_plan.h"
#include "tests/support/errors.h"

namespace lockstep {
namespace {

using Tokens = std::vector<TokenId>;

ScheduledStep next(Scheduler& scheduler, int paced_tokens = 1000) {
  return scheduler.next_step(paced_tokens).value_or(ScheduledStep{});
}

TEST(Scheduler, APromptIsPrefilledInPacedChunksBesideRunningDecodes) {
  Scheduler scheduler({.pages = 100, .max_sequences = 4, .step_tokens = 10, .uses_buckets = true});
  scheduler.add(1, {7, 8, 9});
  EXPECT_EQ(next(scheduler, 2).batch.rows(), 3) << "nobody is waiting, so there is no pacing";
  scheduler.add(2, Tokens(20, 3));
  for (const auto& [pace, chunk] : {std::pair(1000, 9), {5, 5}, {1000, 6}}) {
    scheduler.append(1, 4);
    const ScheduledStep step = next(scheduler, pace);
    EXPECT_EQ(step.batch.segments.at(0).tokens, Tokens{4});
    EXPECT_EQ(step.batch.segments.at(1).tokens.size(), chunk);
    EXPECT_EQ(step.entries.at(1).needs_token, chunk == 6);
  }
  scheduler.append(1, 4);
  scheduler.append(2, 4);
  scheduler.add(3, {1});
  const Batch batch = next(scheduler).batch;
  EXPECT_EQ(batch.step, 4);
  EXPECT_EQ(batch.bucket, 4);
  EXPECT_EQ(batch.segments.at(1).first_position, 20);
}

TEST(Scheduler, APrefixIsSharedOnceConfirmedAndOutlivesItsSequence) {
  Scheduler scheduler({.pages = 100, .max_sequences = 8, .step_tokens = 100});
  ScheduledStep step;
  const auto reused_by = [&](SequenceId id, const Tokens& prompt) {
    scheduler.add(id, prompt);
    step = next(scheduler);
    return step.batch.segments.at(0).first_position;
  };
  Tokens prompt(50, 3);
  EXPECT_EQ(reused_by(0, prompt), 0);
  EXPECT_EQ(reused_by(1, prompt), 0) << "the first step could yet turn out to hold NaN";
  scheduler.confirm(step.entries.at(0));
  scheduler.remove(0);
  scheduler.remove(1);
  EXPECT_EQ(scheduler.held_tokens(), 0);
  EXPECT_EQ(reused_by(2, prompt), 48);
  EXPECT_EQ(reused_by(3, Tokens(48, 3)), 32) << "the last token is computed for its logits";
  prompt[20] = 4;
  EXPECT_EQ(reused_by(4, prompt), 16);
}

TEST(Scheduler, ADraftFollowsItsSequenceAndOnlyAcceptedTokensAreShared) {
  Scheduler scheduler({.pages = 100, .max_sequences = 8, .step_tokens = 100, .uses_buckets = true});
  Tokens text(13, 3);
  scheduler.add(0, text);
  scheduler.confirm(next(scheduler).entries.at(0));
  scheduler.append(0, 3);
  ScheduledStep step = next(scheduler);
  std::vector<Tokens> drafts{{3, 3, 3, 3}};
  scheduler.add_drafts(step, drafts);
  EXPECT_TRUE(step.batch.chained);
  EXPECT_EQ(step.batch.bucket, 8);
  ASSERT_EQ(step.batch.segments.size(), 5);
  EXPECT_EQ(step.batch.segments[2].pages.size(), 1);
  EXPECT_EQ(step.batch.segments[3].first_position, 16);
  EXPECT_EQ(step.batch.segments[3].pages.size(), 2);

  scheduler.confirm(step.entries[0]);
  scheduler.append(0, 3);
  scheduler.confirm(step.entries[1]);
  scheduler.append(0, 4);
  text.resize(20, 3);
  scheduler.add(1, text);
  step = next(scheduler);
  EXPECT_EQ(step.batch.segments.at(0).first_position, 15);
  EXPECT_EQ(step.batch.segments.at(1).first_position, 0) << "the first page ends with a rejected token";

  scheduler.confirm(step.entries[0]);
  text[15] = 4;
  scheduler.add(2, text);
  EXPECT_EQ(next(scheduler).batch.segments.at(0).first_position, 16);
}

TEST(Scheduler, ADraftIsCutShortWherePagesAreScarce) {
  Scheduler scheduler({.pages = 3, .max_sequences = 8, .step_tokens = 100});
  for (const SequenceId id : {0, 1}) scheduler.add(id, Tokens(13, 1));
  next(scheduler);
  for (const SequenceId id : {0, 1}) scheduler.append(id, 1);
  ScheduledStep step = next(scheduler);
  std::vector<Tokens> drafts{{5, 6, 7, 8}, {}};
  scheduler.add_drafts(step, drafts);
  EXPECT_EQ(drafts[0], (Tokens{5, 6}));
  EXPECT_EQ(step.entries.size(), 4);
  EXPECT_EQ(scheduler.held_tokens(), 32);
}

TEST(Scheduler, StagesGetDifferentSequencesAtOnce) {
  Scheduler scheduler({.pages = 100, .max_sequences = 8, .step_tokens = 100, .steps_in_flight = 2});
  for (SequenceId id = 0; id < 6; ++id) scheduler.add(id, {1, 2});
  EXPECT_EQ(next(scheduler).entries.size(), 6);
  for (SequenceId id = 0; id < 6; ++id) scheduler.append(id, 1);
  EXPECT_EQ(next(scheduler).entries.size(), 3);
  EXPECT_EQ(next(scheduler).entries.at(0).sequence, 3);
  EXPECT_FALSE(scheduler.next_step(100));
}

/// Stands in for the ranks: a cache that notes which history each of its places holds.
class SimulatedJob {
 public:
  SimulatedJob(const SchedulerLimits& limits, unsigned seed) : scheduler(limits), limits_(limits), random_(seed) {
    for (SequenceId id = 0; id < 150; ++id) {
      Tokens& tokens = sequences[id] = Tokens(random_() % 60, static_cast<TokenId>(random_() % 2));
      tokens.resize(tokens.size() + 1 + random_() % 30, static_cast<TokenId>(random_() % 5));
      max_lengths_[id] = tokens.size() + 1 + random_() % 100;
      scheduler.add(id, tokens);
    }
  }

  void run(const ScheduledStep& step) {
    ASSERT_LE(step.entries.size(), limits_.max_sequences);
    ASSERT_LE(step.batch.live_rows(), limits_.step_tokens);
    for (size_t i = 0; i < step.entries.size(); ++i) {
      const uint64_t history = compute(step.batch.segments[i]);
      const auto& [id, cached, reused, needs_token, is_draft] = step.entries[i];
      if (!sequences.contains(id)) continue;
      Tokens& tokens = sequences[id];
      if (is_draft && (std::ssize(tokens) != cached || tokens.back() != step.batch.segments[i].tokens[0])) continue;
      if (is_draft) ++accepted;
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
      const bool fits = entry.cached_tokens + drafts[index].size() + 1 < max_lengths_[entry.sequence];
      if (entry.needs_token && fits) drafts[index].push_back(static_cast<TokenId>(random_() % 2));
    }
    scheduler.add_drafts(step, drafts);
  }

  Scheduler scheduler;
  std::map<SequenceId, Tokens> sequences;
  int accepted = 0;

 private:
  /// Reads the whole context, as attention does, and writes the segment's own places.
  uint64_t compute(const Segment& segment) {
    uint64_t history = 0;
    for (int position = 0; position < segment.first_position + std::ssize(segment.tokens); ++position) {
      auto& [token, before] = cache_[segment.pages.at(position / kPageTokens) * kPageTokens + position % kPageTokens];
      if (position >= segment.first_position) {
        token = segment.tokens[position - segment.first_position];
        before = history;
      }
      history = before == history ? hash_combine(history, token) : 0;
    }
    return history;
  }

  SchedulerLimits limits_;
  std::mt19937 random_;
  std::map<SequenceId, size_t> max_lengths_;
  std::map<int, std::pair<TokenId, uint64_t>> cache_;
};

TEST(Scheduler, UnderPressureEverySequenceEndsAndReadsOnlyItsOwnHistory) {
  for (unsigned seed = 0; seed < 6; ++seed) {
    const int stages = 1 + static_cast<int>(seed % 3);
    const bool drafts = seed >= 3;
    SimulatedJob job({.pages = 12, .max_sequences = 5, .step_tokens = 24, .steps_in_flight = stages}, seed);
    std::deque<ScheduledStep> flights;
    while (job.scheduler.has_work() && !HasFatalFailure()) {
      std::optional<ScheduledStep> step = job.scheduler.next_step(16);
      if (step && drafts) job.draft(*step);
      if (step) flights.push_back(*step);
      if (step && std::ssize(flights) < stages) continue;
      ASSERT_FALSE(flights.empty()) << "deadlock";
      job.run(flights.front());
      flights.pop_front();
    }
    EXPECT_TRUE(job.sequences.empty());
    EXPECT_EQ(job.scheduler.held_tokens(), 0);
    EXPECT_GT(job.scheduler.preemptions(), 10);
    EXPECT_EQ(job.accepted > 500, drafts);
  }
}

TEST(Pacer, SettlesOnTheChunkThatFillsTheBudget) {
  Pacer pacer;
  const auto settle = [&](double fixed, double per_token) {
    pacer.observe_decode_step(Pacer::Seconds(fixed));
    for (int i = 0; i < 30; ++i)
      pacer.observe_mixed_step(pacer.tokens(), Pacer::Seconds(fixed + per_token * pacer.tokens()));
    return pacer.tokens();
  };
  EXPECT_NEAR(settle(0.005, 30e-6), 1000, 10);
  EXPECT_EQ(settle(0.005, 1), kPageTokens);
  EXPECT_NEAR(settle(0.1, 2e-3), 100, 3) << "three decode steps, where one is over the budget";
  pacer.observe_mixed_step(2, Pacer::Seconds(0.1));
  EXPECT_NEAR(pacer.tokens(), 100, 3);
}

TEST(StepPlan, ArrivesWholeOrNotAtAll) {
  const std::string bytes =
      encode_step_plan({0x1'8000'0001, {{17, {5}, {3, 0}}, {0, {1, 2}, {9}}}, 2, true}, TraceLevel::Tiles);
  const auto [batch, trace] = decode_step_plan(bytes).value_or(StepPlan{});
  EXPECT_TRUE(batch.chained);
  EXPECT_EQ(batch.step, 0x1'8000'0001);
  EXPECT_EQ(batch.segments.at(0).pages, (Tokens{3, 0}));
  EXPECT_EQ(encode_step_plan(batch, trace), bytes);
  EXPECT_FALSE(decode_step_plan(encode_last_plan()));
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string damaged = bytes;
    damaged[i] ^= 1;
    EXPECT_THAT([&] { decode_step_plan(damaged); }, test::FailsWith(ErrorKind::Fault, "damaged"));
    EXPECT_THAT([&] { decode_step_plan(bytes.substr(0, i)); }, test::FailsWith(ErrorKind::Fault, "damaged"));
  }
}

}  // namespace
}  // namespace lockstep
