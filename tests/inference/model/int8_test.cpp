#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "engine/base/json.h"
#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/inference/model/weights/quantize.h"
#include "engine/os/files.h"
#include "kernels/cpu/cpu.h"
#include "tests/inference/model/whole_model.h"
#include "tests/support/families.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

using testing::Each;
using testing::ElementsAre;

TEST(Quantize, TheLargestBecomes127AndTiesGoToEven) {
  std::array<int8_t, 7> out{};
  EXPECT_EQ(quantize_row(std::array{-254.0F, 254.0F, 1.0F, 3.0F, -5.0F, 100.9F, -0.0F}, out.data()), 2.0F);
  EXPECT_THAT(out, ElementsAre(-127, 127, 0, 2, -2, 50, 0));
}

TEST(Quantize, ExtremeRowsStayInRangeAndFaultsStayVisible) {
  using Limits = std::numeric_limits<float>;
  std::array<int8_t, 2> out{};
  for (const float largest : {Limits::max(), 128 * Limits::min()}) {
    EXPECT_FLOAT_EQ(quantize_row(std::array{largest, -largest}, out.data()), largest / 127);
    EXPECT_THAT(out, ElementsAre(127, -127));
  }
  for (const float largest : {0.0F, Limits::min(), Limits::infinity(), -Limits::quiet_NaN()}) {
    out.fill(1);
    EXPECT_EQ(std::isfinite(quantize_row(std::array{largest, 0.0F}, out.data())), std::isfinite(largest));
    EXPECT_THAT(out, Each(0));
  }
}

/// A rank's weights in this process's memory.
struct HostWeights {
  HostWeights(const ModelConfig& config, DType type, const Shard& shard, const Checkpoint* checkpoint)
      : weights({config, shard, {type}}, checkpoint, *backend, [](int64_t) {}) {}

  Recorder recorder;
  std::unique_ptr<Backend> backend = cpu::make_backend({}, recorder);
  Weights weights;
};

void expect_rounded(MatrixView integers, MatrixView scales, MatrixView exact) {
  ASSERT_EQ(integers.type, DType::Int8);
  ASSERT_EQ(scales.columns, exact.rows);
  for (int row = 0; row < exact.rows; ++row) {
    const auto* wanted = reinterpret_cast<const float*>(exact.row(row));
    const auto* got = reinterpret_cast<const int8_t*>(integers.row(row));
    const float scale = static_cast<const float*>(scales.data)[row];
    int largest = 0;
    for (int i = 0; i < integers.stride; ++i) {  // The padding too, which is zero in both.
      ASSERT_LE(std::abs(static_cast<float>(got[i]) * scale - wanted[i]), 0.5001F * scale) << row << ", " << i;
      largest = std::max(largest, std::abs(got[i]));
    }
    ASSERT_EQ(largest, 127);
  }
}

TEST(Int8Weights, AreWithinHalfAStepOnAnySplitStoredOrMadeUp) {
  for (const char* family : {"gpt2", "llama"}) {  // Transposed and fused; gated, with padded rows.
    const ModelConfig config = parse_model_config(read_file(test::fixture(family) / "config.json"));
    const Checkpoint stored(test::fixture(family));
    for (const Checkpoint* checkpoint : std::array<const Checkpoint*, 2>{&stored, nullptr}) {
      for (const int ranks : {1, 3}) {
        Shard shard{.layers = {0, config.layers.size()}, .tp_rank = ranks - 1, .fractions = split_evenly(ranks)};
        const HostWeights exact(config, DType::Float32, shard, checkpoint);
        shard.quantisation = Quantisation::Int8;
        const HostWeights small(config, DType::BFloat16, shard, checkpoint);
        for (const LocalTensor& tensor : ShardLayout(config, shard, {}).tensors()) {
          if (tensor.is_vector()) continue;
          const Weight got = small.weights.find(tensor.block, tensor.role);
          if (tensor.layer) {
            expect_rounded(got.values, got.scales, exact.weights.find(tensor.block, tensor.role).values);
          } else {
            EXPECT_EQ(got.values.type, DType::BFloat16);
          }
        }
      }
    }
  }
}

class Int8Family : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Each, Int8Family, testing::ValuesIn(test::kFamilies), test::FamilyName());

// A bfloat16 job rounds weights, and activations too, to 8 significant bits, which makes its distance the yardstick.
TEST_P(Int8Family, StaysNearTransformersAndHasTheSameBitsInAnyBatch) {
  const std::filesystem::path folder = test::fixture(GetParam());
  const Json reference = read_json_file(folder / "forced.json");
  const auto expected = reference["logprobs"].get<std::vector<double>>();
  for (const DType type : {DType::Float32, DType::BFloat16, DType::Float16}) {
    const auto run = [&](int step_tokens) {
      return test::WholeModel(folder, {.type = type, .int8_weights = true, .step_tokens = step_tokens})
          .logprobs(reference["tokens"]);
    };
    const std::vector<double> got = run(1);
    double squares = 0;
    for (size_t i = 0; i < got.size(); ++i) squares += (got[i] - expected[i]) * (got[i] - expected[i]);
    EXPECT_LT(std::sqrt(squares / static_cast<double>(got.size())),
              4 * reference["distances"]["bfloat16"].get<double>())
        << to_string(type);
    EXPECT_EQ(run(40), got) << to_string(type);
  }
}

}  // namespace
}  // namespace lockstep
