// 8-bit weights, offload and drafts in the plan.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/inference/planner/gpu_plans.h"
#include "tests/support/model_shapes.h"

namespace lockstep {
namespace {

using test::kGiB;
using test::plan_on;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::Optional;

constexpr int64_t kQwenLayerBytes = int64_t{2} * 5120 * (2 * 5120 + 2 * 1024 + 3 * 27648);

TEST(Int8Plan, Llama70BFitsFour24GBCards) {
  for (const std::vector<int>& gpus : {std::vector{4}, {2, 2}, {1, 1, 1, 1}}) {
    const JobPlan plan = plan_on(test::kLlama70B, gpus,
                                 {.gpu_memory_bytes = 24'000'000'000, .engine = {.quantisation = Quantisation::Int8}});
    EXPECT_EQ(plan.misfit, std::nullopt);
    EXPECT_GE(plan.context, 8192);
  }
}

TEST(Int8Plan, HalvesTheLayersAndCountsTheirScales) {
  const auto weight_bytes = [](bool int8) {
    return plan_on(test::kLlama8B, {1}, {.engine = {.quantisation = int8 ? Quantisation::Int8 : Quantisation::None}})
        .ranks[0]
        .memory.weight_bytes;
  };
  const int64_t elements = int64_t{4096} * (2 * 4096 + 2 * 1024 + 3 * 14336);
  const int64_t outputs = 3 * 4096 + 2 * 1024 + 2 * 14336;
  EXPECT_EQ(weight_bytes(false) - weight_bytes(true), 32 * (elements - 4 * outputs));
}

TEST(OffloadPlan, Qwen32BFitsOneCardWithAsFewLayersAsNeeded) {
  const PlanOptions options{.type = DType::BFloat16, .offload = true};
  const JobPlan plan = plan_on(test::kQwen32B, {1}, options);
  const RankPlan& rank = plan.ranks[0];
  EXPECT_EQ(plan.misfit, std::nullopt);
  EXPECT_GE(plan.context, 8192);
  EXPECT_GE(plan.kv_tokens, plan.context);
  EXPECT_LE(rank.memory.total_bytes(), 24 * kGiB);
  EXPECT_EQ(rank.memory.host_bytes, rank.offloaded_layers * kQwenLayerBytes);
  EXPECT_EQ(rank.memory.weight_bytes + rank.memory.host_bytes - 2 * kQwenLayerBytes,
            plan_on(test::kQwen32B, {1}, {.type = DType::BFloat16}).ranks[0].memory.weight_bytes);
  EXPECT_DOUBLE_EQ(plan.estimated_tokens_per_second, 24e9 / static_cast<double>(rank.memory.host_bytes));

  const int64_t one_context_bytes = rank.memory.kv_bytes / plan.kv_tokens * 8192;
  EXPECT_GT(rank.memory.total_bytes() - rank.memory.kv_bytes + one_context_bytes + kQwenLayerBytes, 24 * kGiB);
}

TEST(OffloadPlan, KeepsWhatWasGivenAndLowersTheContextLast) {
  const JobPlan given = plan_on(test::kQwen32B, {1}, {.type = DType::BFloat16, .kv_tokens = 32768, .offload = true});
  EXPECT_EQ(given.misfit, std::nullopt);
  EXPECT_EQ(given.kv_tokens, 32768);

  PlanOptions tight{.type = DType::BFloat16, .gpu_memory_bytes = 15 * kGiB / 2, .offload = true};
  const JobPlan lowered = plan_on(test::kQwen32B, {1}, tight);
  EXPECT_EQ(lowered.misfit, std::nullopt);
  EXPECT_EQ(lowered.ranks[0].offloaded_layers, 64);
  EXPECT_LT(lowered.context, 8192);

  tight.gpu_memory_bytes = 4 * kGiB;
  EXPECT_THAT(plan_on(test::kQwen32B, {1}, tight).misfit, Optional(HasSubstr("Rank 0 (host-0, GPU 0) needs")));
}

TEST(OffloadPlan, OnlyRanksThatNeedItOffload) {
  EXPECT_EQ(plan_on(test::kLlama8B, {1}, {.gpu_memory_bytes = 19 * kGiB, .offload = true}).ranks[0].offloaded_layers,
            0);

  const JobPlan plan = plan_on(test::kLlama70B, {1, 1}, {.split = {{1, 8}, {1, 72}}, .offload = true});
  EXPECT_EQ(plan.misfit, std::nullopt);
  EXPECT_EQ(plan.ranks[0].memory.host_bytes, 0);
  EXPECT_GT(plan.ranks[1].offloaded_layers, 60);

  const JobPlan on_cpu =
      make_plan({test::kLlama8B}, std::vector<Placement>{{"a", {.free_bytes = 8 * kGiB}}}, {.offload = true});
  EXPECT_TRUE(on_cpu.misfit);
  EXPECT_THAT(on_cpu.notes, ElementsAre(HasSubstr("no effect on CPU ranks")));
}

TEST(OffloadPlan, AHostMustHoldTheLayersOfAllItsRanks) {
  EXPECT_EQ(plan_on(test::kLlama70B, {1, 1}, {.offload = true}, 64 * kGiB).misfit, std::nullopt);
  EXPECT_THAT(plan_on(test::kLlama70B, {2}, {.offload = true}, 64 * kGiB).misfit,
              Optional(AllOf(HasSubstr("host-0 needs"), HasSubstr("of RAM for offloaded layers"),
                             HasSubstr("has 64.0 GiB free"), HasSubstr("with --weights int8"))));
}

TEST(DraftPlan, SaysWhenAStepHasNoRowForADraft) {
  const auto notes = [](int sequences) {
    return plan_on(test::kLlama8B, {2}, {.max_sequences = sequences, .engine = {.draft = DraftKind::Lookup}}).notes;
  };
  EXPECT_THAT(notes(1), ElementsAre(HasSubstr("--draft has no effect")));
  EXPECT_THAT(notes(2), testing::IsEmpty());
}

TEST(Remedies, Int8AndOffloadAreOfferedWhereTheyWouldFit) {
  EXPECT_THAT(plan_on(test::kLlama70B, {4}).misfit,
              Optional(testing::ContainsRegex(
                  R"(with --weights int8, or with --offload \([0-9.]+ GiB of host memory, about [0-9.]+ tokens a)")));
  EXPECT_THAT(plan_on(test::kLlama70B, {2}).misfit,
              Optional(AllOf(HasSubstr("with --offload"), Not(HasSubstr("int8")))));
  EXPECT_THAT(plan_on(test::kLlama70B, {2}, {}, 64 * kGiB).misfit,
              Optional(HasSubstr("fit with --weights int8 --offload (")));
  EXPECT_THAT(plan_on(test::kLlama70B, {2}, {}, 8 * kGiB).misfit, Optional(Not(HasSubstr("--offload"))));
}

}  // namespace
}  // namespace lockstep
