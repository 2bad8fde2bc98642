// Four-bit weights, and checkpoints whose layers differ in their formats.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/inference/planner/gpu_plans.h"
#include "tests/support/errors.h"
#include "tests/support/model_shapes.h"

namespace lockstep {
namespace {

using test::kGiB;
using test::plan_on;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::Optional;

constexpr QuantFormat kQ4K{Code::Int4, GroupScale::TwoLevel, 32, true};
constexpr QuantFormat kQ6K{Code::Int6, GroupScale::TwoLevel, 16};
constexpr int64_t kLlama8BLayerWeights = int64_t{4096} * (2 * 4096 + 2 * 1024 + 3 * 14336);

/// Llama-3.1-8B with every q_proj and the whole of these layers in Q4_K, and all else in 16 bits.
ModelDescription partly_quantised(Range layers) {
  ModelDescription model{test::kLlama8B};
  for (const char* name : {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj",
                           "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"}) {
    model.quantised_modules.push_back({name, {layers}, kQ4K});
  }
  model.quantised_modules.front().layers = {{0, 32}};
  return model;
}

/// Each GPU is in a host of its own.
JobPlan plan_with(const ModelDescription& model, const std::vector<int64_t>& free_bytes, const PlanOptions& options) {
  std::vector<Placement> placements;
  for (const int64_t bytes : free_bytes) {
    placements.push_back({std::to_string(placements.size()), {.kind = DeviceKind::Cuda, .free_bytes = bytes}});
  }
  return make_plan(model, placements, options);
}

int64_t weight_bytes(const ModelDescription& model) {
  return plan_with(model, {24 * kGiB}, {}).ranks[0].memory.weight_bytes;
}

TEST(Int4Plan, Llama70BFitsTwo24GiBCardsInOneHostAndInTwo) {
  for (const std::vector<int>& gpus : {std::vector{2}, {1, 1}}) {
    const JobPlan plan = plan_on(test::kLlama70B, gpus, {.engine = {.quantisation = Quantisation::Int4}});
    EXPECT_EQ(plan.misfit, std::nullopt);
    EXPECT_GE(plan.context, 8192);
    EXPECT_EQ(plan.weights_name(), "int4");
  }
}

TEST(Int4Plan, CountsFourAndAQuarterBitsAWeight) {
  const JobPlan plan = plan_on(test::kLlama8B, {1}, {.engine = {.quantisation = Quantisation::Int4}});
  // The embedding and the head save a byte for each weight, and spend a float32 on each row.
  constexpr int64_t kSavedAtEnds = int64_t{2} * 128256 * (4096 - 4);
  EXPECT_EQ(weight_bytes({test::kLlama8B}) - plan.ranks[0].memory.weight_bytes,
            32 * kLlama8BLayerWeights * (64 - 17) / 32 + kSavedAtEnds);
}

TEST(StoredFormats, AreCountedForEachMatrixAndNamed) {
  ModelDescription model = partly_quantised({0, 32});
  const int64_t all_q4k = weight_bytes(model);
  EXPECT_EQ(weight_bytes({test::kLlama8B}) - all_q4k, 32 * kLlama8BLayerWeights / 256 * (512 - 148));

  model.quantised_modules[2].layers = {{4, 32}};
  model.quantised_modules.insert(model.quantised_modules.begin(), {"self_attn.v_proj", {{0, 4}}, kQ6K});
  EXPECT_EQ(weight_bytes(model) - all_q4k, 4 * 1024 * 4096 / 256 * (212 - 148));
  EXPECT_EQ(plan_with(model, {24 * kGiB}, {}).weights_name(), "Q4_K+Q6_K");
}

TEST(StoredFormats, StagesAreBalancedByTheirLayersRealSizes) {
  const JobPlan plan = plan_with(partly_quantised({0, 16}), {24 * kGiB, 24 * kGiB}, {});
  EXPECT_NEAR(plan.ranks[0].memory.weight_bytes, plan.ranks[1].memory.weight_bytes, 2 * kLlama8BLayerWeights);
}

TEST(StoredFormats, WhatFitsWithSomeSplitFitsWithNoneGiven) {
  const PlanOptions sizes{.context = 2048, .kv_tokens = 16384};
  for (const Range quantised : {Range{0, 16}, Range{16, 32}}) {
    for (const int first : {3, 16, 27}) {
      PlanOptions by_hand = sizes;
      by_hand.split = {{1, first}, {1, 32 - first}};
      std::vector<int64_t> needs;
      for (const RankPlan& rank : plan_with(partly_quantised(quantised), {24 * kGiB, 24 * kGiB}, by_hand).ranks) {
        needs.push_back(rank.memory.total_bytes());
      }
      EXPECT_EQ(plan_with(partly_quantised(quantised), needs, sizes).misfit, std::nullopt) << first;
    }
  }
}

TEST(StoredFormats, EnoughSmallLayersAreOffloaded) {
  const JobPlan plan = plan_with(partly_quantised({1, 32}), {7 * kGiB}, {.context = 8192, .offload = true});
  EXPECT_EQ(plan.misfit, std::nullopt);
  EXPECT_GT(plan.ranks[0].offloaded_layers, 0);
  EXPECT_LT(plan.ranks[0].offloaded_layers, 32);
}

TEST(StoredFormats, AreNotQuantisedAgain) {
  ModelDescription model = partly_quantised({0, 32});
  EXPECT_THAT(plan_with(model, {5 * kGiB}, {}).misfit, Optional(Not(HasSubstr("--weights"))));
  const PlanOptions int4{.engine = {.quantisation = Quantisation::Int4}};
  EXPECT_THAT([&] { plan_with(model, {24 * kGiB}, int4); }, test::FailsWith(ErrorKind::BadInput, "holds Q4_K"));

  model.quantised_modules = {{"mlp.up_proj", {{0, 32}}, {Code::Int4, GroupScale::Float, 32}}};
  EXPECT_EQ(plan_with(model, {24 * kGiB}, int4).ranks[0].memory.weight_bytes, weight_bytes(model));
}

TEST(StoredFormats, ThatDoNotFitTheConfigAreRefused) {
  for (const QuantisedModule& module :
       std::vector<QuantisedModule>{{"mlp.other", {{0, 1}}, kQ4K},
                                    {"mlp.up_proj", {}, kQ4K},
                                    {"mlp.up_proj", {{-1, 1}}, kQ4K},
                                    {"mlp.up_proj", {{31, 33}}, kQ4K},
                                    {"mlp.up_proj", {{0, 2}, {1, 3}}, kQ4K},
                                    {"mlp.up_proj", {{0, 1}}, {Code::Int4, GroupScale::Float, 0}}}) {
    EXPECT_THAT([&] { weight_bytes({.config_json = test::kLlama8B, .quantised_modules = {module}}); },
                test::FailsWith(ErrorKind::BadInput, module.name));
  }
}

TEST(AdapterPlan, HasAWholeOnEveryRankAndBByOutputs) {
  const ModelDescription adapted{.config_json = test::kLlama8B, .adapted_modules = {{"mlp.down_proj", {{0, 32}}, 16}}};
  const auto first_rank = [](const ModelDescription& model) {
    return plan_with(model, {24 * kGiB, 24 * kGiB}, {.stages = 1}).ranks[0].memory;
  };
  const MemoryPlan with = first_rank(adapted);
  const MemoryPlan without = first_rank({test::kLlama8B});
  EXPECT_EQ(with.weight_bytes - without.weight_bytes, 32 * (2 * 16 * 14336 + (2 * 16 + 4) * 2048));
  EXPECT_GT(with.workspace_bytes, without.workspace_bytes);
}

TEST(Remedies, NarrowerWeightsAndAnEightBitCacheAreOfferedWhereTheyWouldFit) {
  EXPECT_THAT(plan_on(test::kLlama70B, {2}).misfit,
              Optional(AllOf(HasSubstr("--weights int4"), Not(HasSubstr("fp8")))));
  EXPECT_THAT(plan_on(test::kLlama70B, {4}).misfit, Optional(HasSubstr("--weights fp8, or with --weights int4")));
  EXPECT_THAT(plan_on(test::kLlama70B, {2}, {.engine = {.quantisation = Quantisation::Int8}}).misfit,
              Optional(HasSubstr("--weights int4")));
  EXPECT_THAT(plan_on(test::kLlama8B, {1}, {.context = 100'000}).misfit, Optional(HasSubstr("with --kv-dtype fp8")));
  EXPECT_THAT(plan_on(test::kLlama70B, {2}, {.context = 32768}, 8 * kGiB).misfit,
              Optional(HasSubstr("with --weights int4 --kv-dtype fp8")));
}

}  // namespace
}  // namespace lockstep
