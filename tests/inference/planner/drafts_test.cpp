// Draft layers and draft models in the plan.

#include <gmock/gmock.h>

#include "engine/base/error.h"
#include "tests/inference/planner/gpu_plans.h"
#include "tests/support/model_shapes.h"

namespace lockstep {
namespace {

using test::kGiB;
using test::plan_on;
using testing::HasSubstr;

constexpr const char* kQwenWithLayer = R"({"model_type": "qwen3_5_text", "dtype": "bfloat16", "num_hidden_layers": 64,
  "hidden_size": 5120, "intermediate_size": 17408, "num_attention_heads": 24, "linear_num_value_heads": 48,
  "max_position_embeddings": 262144, "mtp_num_hidden_layers": 1})";

JobPlan plan_with_draft_model(const PlanOptions& options) {
  ModelDescription model = describe_config(test::kLlama8B);
  model.draft = {test::kLlama1B};
  const Placement gpu{"a", {.kind = DeviceKind::Cuda, .free_bytes = 24 * kGiB}};
  return make_plan(model, {&gpu, 1}, options);
}

TEST(DraftPlan, TheLayerIsUsedByDefaultWhereItCostsTheJobNoContext) {
  int used = 0;
  int left_out = 0;
  for (const std::vector<int>& hosts : std::vector<std::vector<int>>{{1}, {2}, {1, 1}, {2, 2}}) {
    for (const Tuning tuning : {Tuning::Latency, Tuning::Throughput}) {
      for (int64_t memory = 10 * kGiB; memory <= 24 * kGiB; memory += 2 * kGiB) {
        PlanOptions options{.gpu_memory_bytes = memory, .engine = {Quantisation::Int4}, .tune_for = tuning};
        const JobPlan plan = plan_on(kQwenWithLayer, hosts, options);
        options.engine.draft = DraftKind::None;
        const JobPlan plain = plan_on(kQwenWithLayer, hosts, options);
        EXPECT_EQ(plan.misfit, plain.misfit);
        EXPECT_GE(plan.context, plain.context);
        EXPECT_EQ(plan.engine.draft, plan.drafter ? DraftKind::Mtp : DraftKind::None);
        if (plan.misfit) continue;
        for (const RankPlan& rank : plan.ranks) EXPECT_LE(rank.memory.total_bytes(), rank.memory.capacity_bytes);
        ++(plan.drafter ? used : left_out);
        EXPECT_EQ(testing::Value(plan.notes, testing::Contains(HasSubstr("draft layer is not used"))), !plan.drafter);
      }
    }
  }
  EXPECT_GT(used, 10);
  EXPECT_GT(left_out, 0);
}

TEST(DraftPlan, TheLayerBorrowsTheEndsThatTheLeaderHoldsWhole) {
  const auto bytes_on = [](const std::vector<int>& hosts) {
    const PlanOptions options{.context = 4096, .engine = {Quantisation::Int4, DraftKind::Mtp}};
    return static_cast<double>(plan_on(kQwenWithLayer, hosts, options).drafter.value().bytes);
  };
  constexpr double kEndBytes = 248320.0 * 5120;
  EXPECT_NEAR(bytes_on({1, 1}) - bytes_on({1}), kEndBytes, kEndBytes / 100);
  EXPECT_NEAR(bytes_on({2}) - bytes_on({1}), 2 * kEndBytes, kEndBytes / 100);
}

TEST(DraftPlan, ALayerThatIsNotDeclaredMustBeAskedFor) {
  EXPECT_FALSE(plan_on(test::kQwen35Dense27B, {4}).drafter);
  EXPECT_TRUE(plan_on(test::kQwen35Dense27B, {4}, {.engine = {.draft = DraftKind::Mtp}}).drafter);
  EXPECT_THAT([] { plan_on(test::kLlama8B, {1}, {.engine = {.draft = DraftKind::Mtp}}); },
              testing::ThrowsMessage<Error>(HasSubstr("this family has none")));
}

TEST(DraftPlan, ADraftModelIsCountedOnTheLeader) {
  const JobPlan plan = plan_with_draft_model({.context = 2048});
  const JobPlan plain = plan_on(test::kLlama8B, {1}, {.context = 2048});
  EXPECT_EQ(plan.engine.draft, DraftKind::Model);
  EXPECT_EQ(plan.ranks[0].memory.total_bytes() - plain.ranks[0].memory.total_bytes(), plan.drafter.value().bytes);
  EXPECT_GT(plan.drafter.value().bytes, 2.47e9);
  EXPECT_NEAR(plan.drafter.value().pass_cost, 2.47 / 15.01, 0.01);

  EXPECT_THAT(plan_with_draft_model({.context = 2048, .gpu_memory_bytes = 18 * kGiB}).misfit,
              testing::Optional(HasSubstr("--draft lookup in place of its drafter")));
  EXPECT_THAT([] { plan_with_draft_model({.engine = {.draft = DraftKind::Lookup}}); },
              testing::ThrowsMessage<Error>(HasSubstr("contradicts --draft-model")));
}

}  // namespace
}  // namespace lockstep
