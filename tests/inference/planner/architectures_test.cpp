// Plans for models with experts, recurrent layers and sliding windows.

#include <gmock/gmock.h>

#include "tests/inference/planner/gpu_plans.h"
#include "tests/support/errors.h"
#include "tests/support/model_shapes.h"

namespace lockstep {
namespace {

using test::kGiB;
using test::plan_on;

constexpr EngineOptions kInt4{.quantisation = Quantisation::Int4};

TEST(ArchitecturePlans, FitOnOrdinaryCardsWithALongContext) {
  for (const JobPlan& plan :
       {plan_on(test::kQwen35Dense27B, {1}, {.engine = kInt4}), plan_on(test::kGptOss120B, {3, 1}),
        plan_on(test::kQwen3Moe235B, {6, 4}, {.engine = kInt4})}) {
    EXPECT_EQ(plan.misfit, std::nullopt);
    EXPECT_EQ(plan.context, 32768);
    EXPECT_GE(plan.max_sequences, 16);
  }
}

TEST(ArchitecturePlans, GptOssIsPlannedInItsPublishedFormatFromItsConfigAlone) {
  const JobPlan plan = plan_on(test::kGptOss20B, {1});
  EXPECT_EQ(plan.weights_name(), "MXFP4");
  EXPECT_NEAR(plan.ranks[0].memory.weight_bytes, 14.0e9, 0.1e9);
}

TEST(ArchitecturePlans, ATokenReadsOnlyTheExpertsThatItChooses) {
  const RankPlan rank = plan_on(test::kQwen3Moe30B, {1}, {.overcommit = true}).ranks[0];
  const int64_t expert_bytes = int64_t{48} * 3 * 768 * 2048 * 2;
  EXPECT_EQ(rank.reads.expert_bytes, 128 * expert_bytes);
  EXPECT_NEAR(rank.decode_bytes, 6.08e9, 0.01e9);
  EXPECT_EQ(rank.weights_read(1), rank.decode_bytes);
  EXPECT_EQ(rank.weights_read(2) - rank.decode_bytes, 7.5 * expert_bytes) << "two tokens share half an expert";
  EXPECT_EQ(rank.weights_read(2048) - rank.decode_bytes, 120 * expert_bytes);
}

TEST(ArchitecturePlans, OffloadingMovesExpertsAloneAndATokenFetchesItsOwn) {
  const JobPlan plan = plan_on(test::kQwen3Moe30B, {1}, {.offload = true}, 128 * kGiB);
  const RankPlan& rank = plan.ranks[0];
  ASSERT_EQ(plan.misfit, std::nullopt);
  EXPECT_EQ(rank.memory.host_bytes, rank.offloaded_layers * rank.reads.expert_bytes / 48);
  EXPECT_EQ(rank.reads.fetched_bytes, rank.memory.host_bytes / 16);
  EXPECT_EQ(rank.memory.weight_bytes + rank.memory.host_bytes,
            plan_on(test::kQwen3Moe30B, {1}).ranks[0].memory.weight_bytes)
      << "they need no slots";
}

TEST(ArchitecturePlans, AWindowsLayersHoldOnlyAWindowForEachSequence) {
  const auto cache_bytes = [](int tokens) {
    return plan_on(test::kGemma4Dense31B, {1}, {.context = 32768, .kv_tokens = tokens, .max_sequences = 4})
        .ranks[0]
        .memory.kv_bytes;
  };
  constexpr int64_t kFullTokenBytes = 10 * 4 * 512 * 2 * 2;
  constexpr int64_t kSlidingTokenBytes = 50 * 16 * 256 * 2 * 2;
  EXPECT_EQ(cache_bytes(32768), 32768 * kFullTokenBytes + (4 * (1024 + 96) + 2048) * kSlidingTokenBytes);
  EXPECT_EQ(cache_bytes(65536) - cache_bytes(32768), 32768 * kFullTokenBytes);
}

TEST(ArchitecturePlans, SequencesGiveWayBeforeTheContextWhereEachHasMemoryOfItsOwn) {
  const JobPlan plan = plan_on(test::kQwen35Dense27B, {1}, {.gpu_memory_bytes = 20 * kGiB, .engine = kInt4});
  EXPECT_EQ(plan.context, 32768);
  EXPECT_LT(plan.max_sequences, 16);
  EXPECT_EQ(plan.reasons.max_sequences, "as many as there is memory for");
  EXPECT_EQ(plan.ranks[0].reads.state_bytes, 48 * 4 * (48 * 128 * 128 + 3 * 10240));
  EXPECT_EQ(plan_on(test::kGemma4Dense31B, {2}, {.engine = kInt4}).context, 32768);
}

TEST(ArchitecturePlans, LayersThatShareEmbeddingsStayInOneStage) {
  constexpr const char* kSmallGemma = R"({"model_type": "gemma4_text", "num_kv_shared_layers": 12})";
  EXPECT_EQ(plan_on(kSmallGemma, {2}).stages.size(), 1);
  EXPECT_THAT([&] { plan_on(kSmallGemma, {1, 1}); }, test::FailsWith(ErrorKind::BadInput, "with --stages 1"));
  EXPECT_THAT([&] { plan_on(kSmallGemma, {2}, {.stages = 2}); },
              test::FailsWith(ErrorKind::BadInput, "runs as one stage"));
}

TEST(ArchitecturePlans, ADrillNeedsItsSiteInTheModel) {
  const Drill drill{0, 1, {SiteKind::DenseOutput, 1}, DrillFault::Stall};
  EXPECT_NO_THROW(check_drill(drill, plan_on(test::kGemma4Moe26B, {4})));
  EXPECT_THAT([&] { check_drill(drill, plan_on(test::kLlama8B, {1})); },
              test::FailsWith(ErrorKind::BadInput, "no site layer.1.dense.output"));
}

}  // namespace
}  // namespace lockstep
