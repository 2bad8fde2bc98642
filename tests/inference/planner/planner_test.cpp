#include "engine/inference/planner/planner.h"

#include <gtest/gtest.h>

#include "tests/inference/planner/gpu_plans.h"
#include "tests/support/errors.h"
#include "tests/support/model_shapes.h"

namespace lockstep {
namespace {

using test::FailsWith;
using test::kGiB;
using test::plan_on;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<int> stage_widths(const JobPlan& plan) {
  std::vector<int> widths;
  widths.reserve(plan.stages.size());
  for (const StagePlan& stage : plan.stages) widths.push_back(stage.ranks.size());
  return widths;
}

TEST(Planner, Llama70BFitsUnevenHostsOfSixAndFour) {
  const JobPlan plan = plan_on(test::kLlama70B, {6, 4});
  EXPECT_EQ(plan.misfit, std::nullopt);
  EXPECT_EQ(plan.context, 32768);
  EXPECT_THAT(stage_widths(plan), ElementsAre(6, 4));
  EXPECT_EQ(plan.leader(), 6);
  for (const RankPlan& rank : plan.ranks) EXPECT_LT(rank.memory.weight_bytes, 14.6e9);
}

TEST(Planner, TheCacheIsSizedForTheContextAndNotForWhatIsFree) {
  const JobPlan plan = plan_on(test::kLlama8B, {4});
  EXPECT_EQ(plan.type, DType::BFloat16);
  EXPECT_EQ(plan.kv_tokens, 32768);
  for (const RankPlan& rank : plan.ranks) {
    EXPECT_NEAR(rank.memory.weight_bytes, 4.016e9, 1e7);
    EXPECT_EQ(rank.memory.kv_bytes, kGiB);  // 32 layers × 2 heads × 128 × keys and values × 2 bytes × 32,768 tokens
    EXPECT_LT(rank.memory.total_bytes(), 7 * kGiB);
  }
}

TEST(Planner, AnFp8CacheTakesAByteAnElementAndTwoForEachScale) {
  for (const DType type : {DType::BFloat16, DType::Float32}) {
    const JobPlan plan = plan_on(test::kLlama8B, {4}, {.type = type, .engine = {.fp8_cache = true}});
    for (const RankPlan& rank : plan.ranks) EXPECT_EQ(rank.memory.kv_bytes, int64_t{32} * 2 * (128 + 2) * 2 * 32768);
  }
  const auto most_tokens = [](bool fp8_cache) {
    return plan_on(test::kLlama8B, {1}, {.engine = {.fp8_cache = fp8_cache}, .fills_memory = true}).kv_tokens;
  };
  EXPECT_NEAR(most_tokens(true), most_tokens(false) * 256.0 / 130, 3 * kPageTokens);
}

TEST(Planner, ACpuRanksWorkspaceGrowsWithItsShareOfTheCores) {
  const auto workspace_bytes = [](int cores, int ranks) {
    const std::vector placements(ranks, Placement{"host", {.free_bytes = 512 * kGiB, .cores = cores}});
    return make_plan({test::kLlama70B}, placements, {.context = 8192}).ranks[0].memory.workspace_bytes;
  };
  // 64 outputs of 28,672 inputs and their sums, 6 queries of 8,192 keys, and twice 128,256 logits.
  constexpr int64_t kThreadBytes = 9'086'976;
  EXPECT_EQ(workspace_bytes(64, 1) - workspace_bytes(1, 1), 63 * kThreadBytes);
  EXPECT_EQ(workspace_bytes(64, 4) - workspace_bytes(2, 4), 15 * kThreadBytes);
  EXPECT_EQ(workspace_bytes(0, 1), workspace_bytes(1, 1));
}

TEST(Planner, ADecodeStepReadsAllButTheEmbedding) {
  EXPECT_NEAR(plan_on(test::kLlama8B, {1}).ranks[0].decode_bytes, 15.01e9, 1e7);
}

TEST(Planner, DefaultsAreLoweredAloudAndGivenValuesNever) {
  const JobPlan lowered = plan_on(test::kLlama8B, {1}, {.context = 8192, .gpu_memory_bytes = 18 * kGiB});
  EXPECT_EQ(lowered.misfit, std::nullopt);
  EXPECT_EQ(lowered.context, 8192);
  EXPECT_THAT(lowered.notes, ElementsAre(HasSubstr("KV cache was lowered from 32,768")));
  EXPECT_LE(lowered.ranks[0].memory.total_bytes(), 18 * kGiB);
  EXPECT_TRUE(plan_on(test::kLlama8B, {1},
                      {.context = 8192, .kv_tokens = lowered.kv_tokens + 64, .gpu_memory_bytes = 18 * kGiB})
                  .misfit);

  const PlanOptions tight{.gpu_memory_bytes = 33 * kGiB / 2};
  EXPECT_THAT(plan_on(test::kLlama8B, {1}, tight).notes, testing::Contains(HasSubstr("context was lowered")));
  const JobPlan refused = plan_on(test::kLlama8B, {1}, {.context = 8192, .gpu_memory_bytes = tight.gpu_memory_bytes});
  EXPECT_EQ(refused.context, 8192);
  EXPECT_THAT(refused.misfit, testing::Optional(HasSubstr("It would fit with --context ")));
}

TEST(Planner, AMisfitSaysByHowMuchAndOffersSixteenBitsFirst) {
  EXPECT_THAT(plan_on(test::kLlama8B, {1}, {.type = DType::Float32}).misfit,
              testing::Optional(testing::AllOf(HasSubstr("Rank 0 (host-0, GPU 0)"), HasSubstr("too much"),
                                               HasSubstr("It would fit with a 16-bit type"),
                                               HasSubstr("or with 2 such GPUs"))));
}

TEST(Planner, RemediesFitWhenFollowedAndComeBeforeMoreHardware) {
  const auto misfit = [](const char* config, int gpus, const PlanOptions& options) {
    return plan_on(config, {gpus}, options).misfit.value_or("");
  };
  EXPECT_THAT(misfit(test::kLlama70B, 2, {}), HasSubstr("with 6 such GPUs"));
  EXPECT_EQ(misfit(test::kLlama70B, 6, {}), "");
  EXPECT_THAT(misfit(test::kLlama8B, 1, {.gpu_memory_bytes = 16 * kGiB - kGiB / 8}),
              HasSubstr("with --step-tokens 256"));
  EXPECT_THAT(misfit(test::kLlama8B, 2, {.stages = 1, .gpu_memory_bytes = 12 * kGiB, .shard_ratios = {100, 1}}),
              HasSubstr("with the planner's own split."));
  EXPECT_THAT([&] { misfit(test::kLlama8B, 70, {.stages = 1}); }, FailsWith(ErrorKind::BadInput, "64 GPUs, not 70"));
}

TEST(Planner, OvercommitTurnsAMisfitIntoANoteAndChangesNoPlanThatFits) {
  const JobPlan plan = plan_on(test::kLlama70B, {2}, {.overcommit = true});
  EXPECT_EQ(plan.misfit, std::nullopt);
  EXPECT_THAT(plan.notes, ElementsAre(testing::AllOf(HasSubstr("too much"), HasSubstr("may run out of memory"))));
  EXPECT_THAT(plan_on(test::kLlama8B, {1}, {.context = 8192, .gpu_memory_bytes = 18 * kGiB, .overcommit = true}).notes,
              ElementsAre(HasSubstr("KV cache was lowered")));
}

TEST(Planner, StagesFollowHosts) {
  EXPECT_THAT(stage_widths(plan_on(test::kLlama8B, {2, 1}, {.stages = 1})), ElementsAre(3));
  EXPECT_THAT(stage_widths(plan_on(test::kLlama8B, {6, 2}, {.stages = 4})), ElementsAre(2, 2, 2, 2));
  EXPECT_THAT(stage_widths(plan_on(test::kLlama8B, {1, 4}, {.stages = 5})), ElementsAre(1, 1, 1, 1, 1));
  EXPECT_THAT(stage_widths(plan_on(test::kLlama8B, {1, 1, 2, 2}, {.stages = 2})), ElementsAre(2, 4));
}

TEST(Planner, UnequalCardsGetUnequalShares) {
  const auto gpu = [](int index, int64_t gib) {
    return Placement{"a", {DeviceKind::Cuda, index, "", "", 0, gib * kGiB}};
  };
  const JobPlan plan = make_plan({test::kLlama8B}, std::vector{gpu(0, 24), gpu(1, 8)}, {});
  EXPECT_EQ(plan.misfit, std::nullopt);
  EXPECT_THAT(plan.notes, testing::IsEmpty());
  EXPECT_NEAR(plan.ranks[0].memory.weight_bytes, 3.3 * plan.ranks[1].memory.weight_bytes, 0.8e9);

  const JobPlan staged = make_plan({test::kLlama8B}, std::vector{gpu(0, 24), gpu(1, 8)}, {.stages = 2});
  EXPECT_EQ(staged.misfit, std::nullopt);
  EXPECT_EQ(staged.stages[1].layers.size(), 7);
  EXPECT_EQ(make_plan({test::kLlama8B}, std::vector{gpu(0, 24), gpu(1, 23)}, {}).ranks[0].shard_ratio, 1);
}

TEST(Planner, ASplitSetByHandIsKept) {
  const JobPlan plan = plan_on(test::kLlama8B, {3}, {.split = {{1, 5}, {2, 27}}, .shard_ratios = {1, 3, 1}});
  EXPECT_THAT(stage_widths(plan), ElementsAre(1, 2));
  EXPECT_EQ(plan.stages[1].layers, (Range{5, 32}));
  EXPECT_EQ(plan.ranks[1].memory.kv_bytes, 3 * plan.ranks[2].memory.kv_bytes);
}

TEST(Planner, CountsTheBytesOnEachLink) {
  const JobPlan plan = plan_on(test::kLlama8B, {2, 1}, {.split = {{2, 20}, {1, 12}}});
  ASSERT_EQ(plan.links.size(), 2);
  EXPECT_EQ(plan.links[0].kind, LinkKind::Pcie);
  EXPECT_EQ(plan.links[0].transfers_per_token, 81);
  // Half of each 16-bit activation, the embedding, and a trailer for each.
  EXPECT_EQ(plan.links[0].bytes_per_token, 20 * (3 * 4096 + 14336) + 2 * 4096 + 81 * 16);
  EXPECT_EQ(plan.links[1].kind, LinkKind::Network);
  EXPECT_EQ(plan.links[1].bytes_per_token, 4 * 4096 + 16);
  EXPECT_NEAR(plan_on(test::kLlama8B, {1}).estimated_tokens_per_second, 0.8 * 900 / 15.01, 0.1);
}

TEST(Planner, PipelinesInsideAHostWhereGathersAreSlow) {
  const auto stages_over = [](LinkKind link) {
    std::vector<Placement> placements(8, {"a", {.kind = DeviceKind::Cuda, .free_bytes = 24 * kGiB, .peer_link = link}});
    for (int gpu = 0; gpu < 8; ++gpu) placements[gpu].device.index = gpu;
    return make_plan({test::kLlama8B}, placements, {}).stages.size();
  };
  EXPECT_EQ(stages_over(LinkKind::NvLink), 1);
  EXPECT_GT(stages_over(LinkKind::HostMemory), 1);
}

TEST(Planner, TheJobsThatFailedElsewhereFitTheirCardsUntuned) {
  const auto expect_fit = [](const char* config, const std::vector<int>& gpus, DType type, int context) {
    const JobPlan plan = plan_on(config, gpus, {.type = type, .gpu_memory_bytes = 24'000'000'000});
    EXPECT_EQ(plan.misfit, std::nullopt) << config;
    EXPECT_EQ(plan.context, context) << config;
    EXPECT_EQ(plan.kv_tokens, std::min(4 * context, 32768)) << config;
  };
  expect_fit(test::kQwen32B, {2, 2}, DType::BFloat16, 32768);
  expect_fit(test::kLlama8B, {2, 2}, DType::BFloat16, 32768);
  expect_fit(test::kMistral7B, {2, 2}, DType::BFloat16, 32768);
  expect_fit(test::kGptNeo3B, {2}, DType::Float32, 2048);
  expect_fit(test::kLlama7B, {2}, DType::Float16, 2048);
  expect_fit(test::kLlama70B, {6, 4}, DType::BFloat16, 32768);
  expect_fit(test::kGptJ6B, {1}, DType::Float16, 2048);
}

TEST(Planner, AllRanksGetOneCacheAndTheLimitingRankIsNamed) {
  const auto gpu = [](int index, double gib) {
    return Placement{"a", {DeviceKind::Cuda, index, "", "", 0, static_cast<int64_t>(gib * kGiB)}};
  };
  EXPECT_THAT(make_plan({test::kLlama8B}, std::vector{gpu(0, 10.9), gpu(1, 10)}, {.context = 8192}).notes,
              ElementsAre(HasSubstr("to fit rank 1 (a, GPU 1)")));
}

TEST(Planner, LogitsTakeRoomOnlyForRowsThatNeedThem) {
  const auto workspace_with = [](int vocabulary) {
    const std::string config = fmt::format(R"({{"model_type": "qwen2", "vocab_size": {}}})", vocabulary);
    return plan_on(config.c_str(), {1}, {.max_sequences = 64, .step_tokens = 8192}).ranks[0].memory.workspace_bytes;
  };
  EXPECT_EQ(workspace_with(152064) - workspace_with(16), 64 * (152064 - 16) * 4);
}

TEST(Planner, OptionsThatMakeNoSenseAreRefused) {
  const auto expect_refused = [](const PlanOptions& options, const char* cause) {
    EXPECT_THAT([&] { plan_on(test::kLlama8B, {2}, options); }, FailsWith(ErrorKind::BadInput, cause));
  };
  expect_refused({.stages = 3}, "3 stages need as many ranks");
  expect_refused({.context = 200000}, "from 1 to 131,072, the model's positions, not 200,000");
  expect_refused({.split = {{1, 16}, {1, 15}}}, "adds up to 2 ranks and 31 layers");
  expect_refused({.shard_ratios = {1}}, "each of the 2 ranks");
  expect_refused({.kv_tokens = 0}, "--kv-tokens must be from 1");
  expect_refused({.max_sequences = 8, .step_tokens = 4}, "--step-tokens 4");
}

TEST(Planner, ADrillThatCannotHappenIsRefused) {
  const JobPlan plan = plan_on(test::kLlama8B, {2, 1});
  const auto check = [&](const std::string& drill) {
    return [=] { check_drill(parse_drill("step=0," + drill), plan); };
  };
  EXPECT_NO_THROW(check("rank=0,site=stage.1.input,fault=stall")());
  EXPECT_NO_THROW(check("rank=2,site=stage.1.input,fault=corrupt")());
  EXPECT_THAT(check("rank=3,site=logits,fault=stall"), FailsWith(ErrorKind::BadInput, "last rank is 2"));
  EXPECT_THAT(check("rank=1,site=stage.1.input,fault=stall"), FailsWith(ErrorKind::BadInput, "does not pass"));
  EXPECT_THAT(check("rank=2,site=layer.0.mlp.output,fault=crash"), FailsWith(ErrorKind::BadInput, "does not pass"));
  EXPECT_THAT(check("rank=2,site=logits,fault=corrupt"), FailsWith(ErrorKind::BadInput, "receives nothing"));
}

}  // namespace
}  // namespace lockstep
