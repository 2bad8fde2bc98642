#include "engine/runtime/scheduler.h"

#include <map>
#include <random>
#include <set>

#include <gtest/gtest.h>

#include "engine/runtime/step_plan.h"
#include "tests/support/errors.h"

namespace lockstep {
namespace {

using Tokens = std::vector<TokenId>;

TEST(Scheduler, APromptIsPrefilledInChunksBesideRunningDecodes) {
  Scheduler scheduler({.pages = 100, .max_sequences = 4, .step_tokens = 10, .uses_buckets = true});
  scheduler.add(1, {7, 8}, 50);
  EXPECT_EQ(scheduler.next_step().batch.bucket, 0);
  scheduler.add(2, Tokens(20, 3), 50);
  for (const size_t chunk : {9, 9, 2}) {
    scheduler.append(1, 4);
    const ScheduledStep step = scheduler.next_step();
    EXPECT_EQ(step.batch.segments.at(0).tokens, Tokens{4});
    EXPECT_EQ(step.batch.segments.at(1).tokens.size(), chunk);
    EXPECT_EQ(step.entries.at(1).needs_token, chunk == 2);
  }
  scheduler.append(1, 4);
  scheduler.append(2, 4);
  scheduler.add(3, {1}, 50);
  const Batch batch = scheduler.next_step().batch;
  EXPECT_EQ(batch.step, 4);
  EXPECT_EQ(batch.bucket, 4);
  EXPECT_EQ(batch.segments.at(1).first_position, 20);
}

TEST(Scheduler, EverySequenceEndsWithinTheLimitsAndNoPageIsShared) {
  const SchedulerLimits limits{.pages = 12, .max_sequences = 5, .step_tokens = 24};
  Scheduler scheduler(limits);
  std::mt19937 random(1);
  std::map<SequenceId, int> max_lengths;
  for (SequenceId id = 0; id < 200; ++id) {
    const Tokens prompt(1 + random() % 100, 1);
    scheduler.add(id, prompt, max_lengths[id] = static_cast<int>(prompt.size() + 1 + random() % 90));
  }
  while (scheduler.has_work()) {
    const ScheduledStep step = scheduler.next_step();
    ASSERT_FALSE(step.entries.empty());
    ASSERT_LE(step.entries.size(), limits.max_sequences);
    ASSERT_LE(step.batch.live_rows(), limits.step_tokens);
    std::set<int32_t> pages;
    for (const Segment& segment : step.batch.segments) {
      ASSERT_GE(segment.pages.size() * kPageTokens, segment.first_position + segment.tokens.size());
      for (const int32_t page : segment.pages) ASSERT_TRUE(page < limits.pages && pages.insert(page).second);
    }
    for (const ScheduledStep::Entry& entry : step.entries) {
      if (entry.cached_tokens + 1 == max_lengths.at(entry.sequence) || random() % 100 == 0) {
        scheduler.remove(entry.sequence);
        max_lengths.erase(entry.sequence);
      } else if (entry.needs_token) {
        scheduler.append(entry.sequence, 1);
      }
    }
  }
  EXPECT_TRUE(max_lengths.empty());
  EXPECT_EQ(scheduler.free_pages(), limits.pages);
}

TEST(StepPlan, ArrivesWholeOrNotAtAll) {
  const std::string bytes = encode_step_plan({0x1'8000'0001, {{17, {5}, {3, 0}}, {0, {1, 2}, {9}}}, 2});
  const Batch batch = decode_step_plan(bytes).value_or(Batch{});
  EXPECT_EQ(batch.step, 0x1'8000'0001);
  EXPECT_EQ(batch.segments.at(0).pages, (Tokens{3, 0}));
  EXPECT_EQ(encode_step_plan(batch), bytes);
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
