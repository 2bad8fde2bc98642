#include "engine/plan/planner.h"

#include <gtest/gtest.h>

#include "tests/support/errors.h"
#include "tests/support/llama_shapes.h"

namespace lockstep {
namespace {

using test::FailsWith;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr int64_t kGiB = int64_t{1} << 30;

JobPlan plan_on(const char* config, const std::vector<int>& gpus_of_hosts, const PlanOptions& options = {}) {
  std::vector<Placement> placements;
  for (size_t host = 0; host < gpus_of_hosts.size(); ++host) {
    for (int gpu = 0; gpu < gpus_of_hosts[host]; ++gpu) {
      placements.push_back({fmt::format("host-{}", host), {DeviceKind::Cuda, gpu, "", "", 24 * kGiB, 24 * kGiB}});
    }
  }
  return make_plan({config}, placements, options);
}

std::vector<int> stage_widths(const JobPlan& plan) {
  std::vector<int> widths;
  widths.reserve(plan.stages.size());
  for (const StagePlan& stage : plan.stages) widths.push_back(stage.ranks.size());
  return widths;
}

TEST(Planner, Llama70BFitsUnevenHostsOfSixAndFour) {
  const JobPlan plan = plan_on(test::kLlama70B, {6, 4});
  EXPECT_EQ(plan.misfit, std::nullopt);
  EXPECT_EQ(plan.context, 8192);
  EXPECT_THAT(stage_widths(plan), ElementsAre(6, 4));
  EXPECT_EQ(plan.leader(), 6);
  for (const RankPlan& rank : plan.ranks) EXPECT_LT(rank.memory.weight_bytes, 14.6e9);
}

TEST(Planner, TheCacheIsSizedForTheContextAndNotForWhatIsFree) {
  const JobPlan plan = plan_on(test::kLlama8B, {4});
  EXPECT_EQ(plan.type, DType::BFloat16);
  EXPECT_EQ(plan.kv_tokens, 4 * 8192);
  for (const RankPlan& rank : plan.ranks) {
    EXPECT_NEAR(rank.memory.weight_bytes, 4.016e9, 1e7);
    EXPECT_EQ(rank.memory.kv_bytes, kGiB);  // 32 layers × 2 heads × 128 × keys and values × 2 bytes × 32,768 tokens
    EXPECT_LT(rank.memory.total_bytes(), 7 * kGiB);
  }
}

TEST(Planner, ADecodeStepReadsAllButTheEmbedding) {
  EXPECT_NEAR(plan_on(test::kLlama8B, {1}).ranks[0].decode_bytes, 15.01e9, 1e7);
}

TEST(Planner, DefaultsAreLoweredAloudAndGivenValuesNever) {
  const JobPlan lowered = plan_on(test::kLlama8B, {1}, {.gpu_memory_bytes = 18 * kGiB});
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
  EXPECT_THAT(refused.misfit, testing::Optional(HasSubstr("lower --context")));
}

TEST(Planner, AMisfitSaysByHowMuchAndOffersSixteenBitsFirst) {
  EXPECT_THAT(plan_on(test::kLlama8B, {1}, {.type = DType::Float32}).misfit,
              testing::Optional(testing::AllOf(HasSubstr("Rank 0 (host-0, GPU 0)"), HasSubstr("too much"),
                                               HasSubstr("To fit, use a 16-bit type"))));
}

TEST(Planner, StagesFollowHosts) {
  EXPECT_THAT(stage_widths(plan_on(test::kLlama8B, {2, 1}, {.stages = 1})), ElementsAre(3));
  EXPECT_THAT(stage_widths(plan_on(test::kLlama8B, {6, 2}, {.stages = 4})), ElementsAre(2, 2, 2, 2));
  EXPECT_THAT(stage_widths(plan_on(test::kLlama8B, {1, 4}, {.stages = 5})), ElementsAre(1, 1, 1, 1, 1));
  EXPECT_THAT(stage_widths(plan_on(test::kLlama8B, {1, 1, 2, 2}, {.stages = 2})), ElementsAre(2, 4));
}

TEST(Planner, OptionsThatMakeNoSenseAreRefused) {
  const auto expect_refused = [](const PlanOptions& options, const char* cause) {
    EXPECT_THAT([&] { plan_on(test::kLlama8B, {2}, options); }, FailsWith(ErrorKind::BadInput, cause));
  };
  expect_refused({.stages = 3}, "3 stages need as many ranks");
  expect_refused({.context = 200000}, "131,072 positions");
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
