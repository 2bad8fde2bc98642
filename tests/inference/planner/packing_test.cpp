// Jobs that only some splits can hold, and shapes that none can.

#include <array>
#include <random>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "engine/inference/backend/shape_limits.h"
#include "engine/inference/planner/memory.h"
#include "tests/inference/planner/gpu_plans.h"
#include "tests/support/errors.h"
#include "tests/support/model_shapes.h"

namespace lockstep {
namespace {

/// A random split and shares by hand, on devices with far more memory than they need.
struct HandMadeJob {
  explicit HandMadeJob(unsigned seed) {
    std::mt19937 random(seed);
    const auto draw = [&](int least, int most) { return least + static_cast<int>(random() % (most - least + 1)); };
    const auto [model, all_layers] = std::array{std::pair{test::kLlama8B, 32}, std::pair{test::kQwen32B, 64},
                                                std::pair{test::kLlama1B, 16}}[draw(0, 2)];
    config = model;
    const DeviceKind kind = draw(0, 3) == 0 ? DeviceKind::Cpu : DeviceKind::Cuda;
    int layers_left = all_layers;
    for (int stages_left = draw(1, 3); stages_left > 0; --stages_left) {
      options.split.push_back({draw(1, 3), stages_left == 1 ? layers_left : draw(1, layers_left - stages_left + 1)});
      layers_left -= options.split.back().layers;
      for (int tp_rank = 0; tp_rank < options.split.back().ranks; ++tp_rank) {
        const int index = static_cast<int>(placements.size());
        const bool is_new_host = index == 0 || kind == DeviceKind::Cpu || draw(0, 2) == 0;
        placements.push_back({is_new_host ? std::to_string(index) : placements.back().host,
                              {.kind = kind, .index = index, .free_bytes = 1024 * test::kGiB}});
        placements.back().nccl_encrypts = true;  // Or no stage could span hosts unless it is asked for.
        options.shard_ratios.push_back(draw(1, 9));
      }
    }
  }

  const char* config = nullptr;
  std::vector<Placement> placements;
  PlanOptions options{.type = DType::BFloat16, .context = 2048, .kv_tokens = 16384};
};

TEST(Packing, WhatFitsWithSomeSplitAndSharesFitsWithNoneGiven) {
  constexpr int64_t kSlackBytes = 16 << 20;
  for (unsigned seed = 0; seed < 30; ++seed) {
    HandMadeJob job(seed);
    for (const RankPlan& rank : make_plan({job.config}, job.placements, job.options).ranks) {
      job.placements[rank.rank].device.free_bytes = rank.memory.total_bytes() + kSlackBytes;
    }
    const auto expect_fit = [&](const char* given, const auto& forget) {
      PlanOptions options = job.options;
      forget(options);
      options.overcommit = true;  // Spares the search for remedies.
      EXPECT_TRUE(fits(make_plan({job.config}, job.placements, options))) << "Seed " << seed << ", with " << given;
    };
    expect_fit("nothing", [](PlanOptions& options) {
      options.split.clear();
      options.shard_ratios.clear();
    });
    expect_fit("the split", [](PlanOptions& options) { options.shard_ratios.clear(); });
    expect_fit("the shares", [](PlanOptions& options) { options.split.clear(); });
    expect_fit("the number of stages", [](PlanOptions& options) {
      options.stages = static_cast<int>(options.split.size());
      options.split.clear();
      options.shard_ratios.clear();
    });
  }
}

TEST(Packing, CpuHostsGetLayersByTheirMemoryWhenTheyMust) {
  const auto plan_with = [](int64_t gib) {
    const DeviceInfo host{.free_bytes = gib * test::kGiB};
    return make_plan({test::kQwen32B}, std::vector<Placement>{{"a", host}, {"a", host}, {"b", host}},
                     {.type = DType::BFloat16, .engine = {.quantisation = Quantisation::Int8}});
  };
  const JobPlan tight = plan_with(21);
  EXPECT_EQ(tight.misfit, std::nullopt);
  ASSERT_EQ(tight.stages.size(), 2);
  EXPECT_NEAR(tight.stages[0].layers.size(), 32, 1);
  EXPECT_GT(tight.context, 24576);
  EXPECT_NEAR(plan_with(128).stages[0].layers.size(), 43, 1);
}

TEST(Packing, OffloadedLayersGoToTheHostThatCanHoldThem) {
  const auto gpu = [](int64_t host_gib) {
    return DeviceInfo{
        .kind = DeviceKind::Cuda, .free_bytes = 24 * test::kGiB, .host_free_bytes = host_gib * test::kGiB};
  };
  const JobPlan plan =
      make_plan({test::kLlama70B}, std::vector<Placement>{{"a", gpu(16)}, {"b", gpu(128)}}, {.offload = true});
  EXPECT_EQ(plan.misfit, std::nullopt);
  EXPECT_LE(plan.ranks[0].memory.host_bytes, 15 * test::kGiB);
}

TEST(Shapes, BeyondAKernelsLimitAreRefusedWhateverTheMemory) {
  const auto planning = [](const char* key, int size, DType type, DeviceKind kind = DeviceKind::Cuda, int ranks = 1) {
    const std::string config = fmt::format(R"({{"model_type": "llama", "head_dim": 64, "{}": {}}})", key, size);
    return [=] {
      make_plan({config}, std::vector(ranks, Placement{"a", {.kind = kind, .free_bytes = test::kGiB}}),
                {.type = type, .overcommit = true});
    };
  };
  for (const auto& [key, limit, step, cause] :
       {std::tuple{"hidden_size", kMaxGpuHiddenSize, 32, "a hidden size of 16,416"},
        {"intermediate_size", kMaxGpuLinearInputs, 1, "an input size of 65,537"},
        {"num_attention_heads", kMaxGpuLinearInputs / 64, 1024, "an input size of 131,072"},
        {"vocab_size", kMaxGpuVocabulary, 1, "a vocabulary of 4,000,001"}}) {
    EXPECT_NO_THROW(planning(key, limit, DType::Float16)()) << key;
    EXPECT_THAT(planning(key, limit + step, DType::Float16), test::FailsWith(ErrorKind::BadInput, cause));
    EXPECT_NO_THROW(planning(key, limit + step, DType::Float16, DeviceKind::Cpu)()) << key;
  }
  EXPECT_NO_THROW(planning("intermediate_size", kMaxGpuLinearInputs + 1, DType::Float32)());
  EXPECT_THAT(planning("num_hidden_layers", 512, DType::Float32, DeviceKind::Cpu),
              test::FailsWith(ErrorKind::BadInput, "511 layers, not 512"));
  EXPECT_NO_THROW(planning("num_hidden_layers", 512, DType::Float32, DeviceKind::Cpu, 2)());
}

TEST(Shapes, ARemedyIsNotOfferedWhereItWouldBeRefused) {
  constexpr const char* kWide = R"({"model_type": "llama", "num_hidden_layers": 8, "intermediate_size": 70000})";
  EXPECT_THAT(test::plan_on(kWide, {1}).misfit, testing::Optional(testing::Not(testing::HasSubstr("16-bit"))));
}

}  // namespace
}  // namespace lockstep
