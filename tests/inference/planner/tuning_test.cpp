// The sizes that a plan chooses for latency and for throughput, and what it says about them.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "engine/inference/planner/memory.h"
#include "tests/inference/planner/gpu_plans.h"
#include "tests/support/model_shapes.h"

namespace lockstep {
namespace {

using test::kGiB;
using test::plan_on;
using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::Optional;

JobPlan plan_on_device(const char* config, const DeviceInfo& device, const PlanOptions& options) {
  return make_plan({config}, std::vector{Placement{"a", device}}, options);
}

DeviceInfo card_of(int64_t gib) { return {.kind = DeviceKind::Cuda, .free_bytes = gib * kGiB}; }

int64_t spare_bytes(const JobPlan& plan) {
  const MemoryPlan& memory = tightest_rank(plan).memory;
  return memory.capacity_bytes - memory.total_bytes();
}

TEST(Latency, TakesUpTo32768TokensHoweverMuchIsFree) {
  const JobPlan plan = plan_on_device(test::kLlama8B, card_of(78), {});
  EXPECT_EQ(std::tuple(plan.context, plan.kv_tokens, plan.max_sequences, plan.step_tokens),
            std::tuple(32768, 32768, 64, 2048));
  EXPECT_THAT(plan.reasons.context, HasSubstr("the model's 131,072"));
  EXPECT_EQ(plan.reasons.kv_tokens, "room for one whole context");
  const JobPlan longer = plan_on_device(test::kLlama8B, card_of(78), {.context = 131072});
  EXPECT_EQ(longer.kv_tokens, 131072);
  EXPECT_EQ(longer.reasons.context, "as given");
}

TEST(Throughput, FillsALargeCardUpToAMargin) {
  const JobPlan plan = plan_on_device(test::kLlama8B, card_of(78), {.tune_for = Tuning::Throughput});
  EXPECT_EQ(std::tuple(plan.context, plan.max_sequences, plan.step_tokens), std::tuple(131072, 512, 8192));
  EXPECT_GT(plan.kv_tokens, 460'000);
  EXPECT_NEAR(spare_bytes(plan), 78.0 * kGiB / 32, 4e6);
  EXPECT_THAT(plan.reasons.kv_tokens, HasSubstr("with 2.4 GiB left free"));
  EXPECT_THAT(plan.notes, IsEmpty());
}

TEST(Throughput, SharesASmallCardBetweenContextAndSequences) {
  const JobPlan plan = plan_on(test::kLlama8B, {1}, {.tune_for = Tuning::Throughput});
  EXPECT_GT(plan.context, 32768);
  EXPECT_GE(plan.kv_tokens, plan.context);
  EXPECT_GT(plan.max_sequences, 64);
  EXPECT_GE(spare_bytes(plan), 24 * kGiB / 32);
  EXPECT_THAT(plan.notes, Contains(HasSubstr("context was lowered from 131,072")));
}

TEST(Throughput, TakesOnlyWhatItsSequencesCanUse) {
  const PlanOptions options{.tune_for = Tuning::Throughput};
  constexpr const char* kSmall = R"({"model_type": "gpt2", "n_positions": 512, "dtype": "float16"})";
  EXPECT_EQ(plan_on_device(kSmall, card_of(78), options).kv_tokens, 512 * 512);
  const JobPlan staged = plan_on(kSmall, {1, 1}, options);
  EXPECT_EQ(std::pair(staged.kv_tokens, staged.max_sequences), std::pair(2 * 512 * 512, 512));
  EXPECT_EQ(plan_on(kSmall, {1}, {.max_sequences = 16, .tune_for = Tuning::Throughput}).kv_tokens, 16 * 512);
}

TEST(Throughput, LeavesHalfOfACpuHostsSpareMemory) {
  const DeviceInfo host{.free_bytes = 32 * kGiB};
  const JobPlan lean = plan_on_device(test::kLlama8B, host, {});
  const JobPlan plan = plan_on_device(test::kLlama8B, host, {.tune_for = Tuning::Throughput});
  EXPECT_GT(plan.kv_tokens, 2 * lean.kv_tokens);
  EXPECT_GE(spare_bytes(plan), spare_bytes(lean) / 2);
  EXPECT_EQ(std::pair(plan.max_sequences, plan.step_tokens), std::pair(lean.max_sequences, lean.step_tokens));
}

TEST(Throughput, NeverHasLessThanLatencyNorChangesWhatWasGiven) {
  for (int64_t mib = 16'500; mib < 50'000; mib += 1'111) {
    PlanOptions options{.gpu_memory_bytes = mib << 20};
    const JobPlan lean = plan_on_device(test::kLlama8B, card_of(78), options);
    options.tune_for = Tuning::Throughput;
    const JobPlan plan = plan_on_device(test::kLlama8B, card_of(78), options);
    EXPECT_TRUE(fits(plan) && plan.context >= lean.context && plan.kv_tokens >= plan.context) << mib;
    EXPECT_TRUE(plan.max_sequences >= lean.max_sequences && plan.step_tokens >= plan.max_sequences) << mib;
  }
  const JobPlan given = plan_on_device(
      test::kLlama8B, card_of(78),
      {.context = 1000, .kv_tokens = 5000, .max_sequences = 7, .step_tokens = 99, .tune_for = Tuning::Throughput});
  EXPECT_EQ(std::tuple(given.context, given.kv_tokens, given.max_sequences, given.step_tokens),
            std::tuple(1000, 5000, 7, 99));
  EXPECT_EQ(
      plan_on_device(test::kLlama8B, card_of(78), {.step_tokens = 100, .tune_for = Tuning::Throughput}).max_sequences,
      100);
}

TEST(Throughput, OffloadsMoreOnlyWhereItOffloadsAnywayAndTheHostHasRoom) {
  PlanOptions options{.type = DType::BFloat16, .offload = true};
  const JobPlan lean = plan_on(test::kQwen32B, {1}, options);
  options.tune_for = Tuning::Throughput;
  const JobPlan plan = plan_on(test::kQwen32B, {1}, options);
  EXPECT_GT(plan.kv_tokens, 4 * lean.kv_tokens);
  EXPECT_GE(plan.estimated_tokens_per_second, lean.estimated_tokens_per_second / 1.5);
  EXPECT_LE(offloaded_bytes(plan_on(test::kQwen32B, {1}, options, 56 * kGiB)), 49 * kGiB);
  EXPECT_EQ(offloaded_bytes(plan_on(test::kLlama8B, {1}, options)), 0);
}

TEST(Throughput, ARestartKeepsItsContextInLessMemory) {
  const JobPlan first = plan_on(test::kLlama8B, {3}, {.tune_for = Tuning::Throughput});
  const JobPlan second = plan_on(test::kLlama8B, {2}, {.context = first.context, .tune_for = Tuning::Throughput});
  EXPECT_EQ(second.misfit, std::nullopt);
  EXPECT_EQ(second.context, 131072);
  EXPECT_GE(second.kv_tokens, 131072);
}

TEST(LargestCache, IsAllThatFits) {
  for (const Tuning tuning : {Tuning::Latency, Tuning::Throughput}) {
    const JobPlan plan = plan_on(test::kLlama8B, {2}, {.tune_for = tuning, .fills_memory = true});
    EXPECT_EQ(plan.misfit, std::nullopt);
    EXPECT_EQ(plan.context, tuning == Tuning::Latency ? 32768 : 131072);
    EXPECT_LT(spare_bytes(plan), plan.ranks[0].memory.kv_bytes / plan.kv_tokens * 16);
    EXPECT_THAT(plan.reasons.kv_tokens, HasSubstr("all that fits"));
  }
}

TEST(Advice, AContextThatIsTooLongGetsItsOwnShortfallAndTheLongestThatFits) {
  const JobPlan plan = plan_on(test::kLlama8B, {1}, {.context = 131072});
  EXPECT_THAT(plan.misfit, Optional(AllOf(HasSubstr("16.0 GiB of KV cache"), HasSubstr("with --context 57344 (63,"))));
  EXPECT_EQ(plan_on(test::kLlama8B, {1}, {.context = 57344}).misfit, std::nullopt);
  EXPECT_NE(plan_on(test::kLlama8B, {1}, {.context = 64000}).misfit, std::nullopt);
}

TEST(Advice, LowersOnlyWhatIsTooLarge) {
  EXPECT_THAT(plan_on(test::kLlama8B, {1}, {.context = 40000, .kv_tokens = 500000}).misfit,
              Optional(AllOf(HasSubstr("with --kv-tokens 57344"), Not(HasSubstr("--context")))));
  EXPECT_THAT(plan_on(test::kLlama8B, {1}, {.context = 131072, .kv_tokens = 500000}).misfit,
              Optional(HasSubstr("to spare) and --kv-tokens 57344")));
  EXPECT_THAT(
      plan_on(test::kLlama8B, {1}, {.max_sequences = 4096, .step_tokens = 32768, .gpu_memory_bytes = 21 * kGiB}).misfit,
      Optional(HasSubstr("with the default size of a step,")));
}

TEST(Advice, ALoweredContextSaysWhatWouldGiveMore) {
  const JobPlan plan = plan_on(test::kGptJ6B, {1});
  EXPECT_EQ(plan.misfit, std::nullopt);
  EXPECT_LT(plan.context, 2048);
  EXPECT_THAT(plan.notes,
              Contains(AllOf(HasSubstr("the whole 2,048 tokens with a 16-bit type"), HasSubstr("float16"))));
  EXPECT_THAT(plan_on(test::kLlama8B, {1}, {.gpu_memory_bytes = 18 * kGiB}).notes,
              Contains("The context would be 32,768 tokens with --weights int8."));
}

}  // namespace
}  // namespace lockstep
