#include "engine/inference/model/weights/quantize.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "engine/base/json.h"
#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/os/files.h"
#include "kernels/cpu/cpu.h"
#include "tests/inference/model/whole_model.h"
#include "tests/support/families.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

using testing::Each;
using testing::ElementsAre;
using Limits = std::numeric_limits<float>;

constexpr Quantisation kQuantisations[] = {Quantisation::Int8, Quantisation::Fp8, Quantisation::Int4};

QuantisedRows quantize(const std::vector<float>& row, Quantisation quantisation, Clipping clipping = Clipping::Search) {
  QuantisedRows rows(format_of(quantisation), 1, static_cast<int>(row.size()));
  quantize_row(row, rows, 0, clipping);
  return rows;
}

std::vector<float> restore(const QuantisedRows& rows) {
  std::vector<float> values(rows.inputs);
  rows.dequantise(0, values);
  for (float& value : values) value *= rows.format.has_row_scales ? rows.row_scales[0] : 1;
  return values;
}

TEST(Quantize, TheLargestBecomes127AndTiesGoToEven) {
  const QuantisedRows rows = quantize({-254, 254, 1, 3, -5, 100.9F, -0.0F}, Quantisation::Int8);
  EXPECT_THAT(rows.row_scales, ElementsAre(2));
  EXPECT_THAT(rows.codes, ElementsAre(-127, 127, 0, 2, -2, 50, 0));
}

TEST(Quantize, Fp8TakesTheNearestValueAndTiesGoToEven) {
  for (int8_t code = 0; code < 0x7E; ++code) {
    const auto next = static_cast<int8_t>(code + 1);
    const float low = value_of(Code::E4M3, code);
    const float middle = (low + value_of(Code::E4M3, next)) / 2;
    const std::vector row{448.0F, low, std::nextafter(middle, 0.0F), middle, std::nextafter(middle, 448.0F), -low};
    EXPECT_THAT(quantize(row, Quantisation::Fp8).codes,
                ElementsAre(0x7E, code, code, code % 2 == 0 ? code : next, next, code - 128));
  }
}

TEST(Quantize, Int4RestoresSixteenEvenLevelsAndEqualWeights) {
  std::vector<float> row(128 + 5, 0.75F);  // The second group is short.
  for (int i = 0; i < 128; ++i) row[i] = 0.25F * static_cast<float>(i % 16) - 1.75F;
  for (const Clipping clipping : {Clipping::None, Clipping::Search}) {
    EXPECT_THAT(restore(quantize(row, Quantisation::Int4, clipping)), testing::Pointwise(testing::FloatEq(), row));
  }
}

// Sixteen even levels can do no better on a normal distribution than a mean squared error of 0.0115, unless they are
// fitted to each sample.
TEST(Quantize, Int4SearchBeatsTheFullRangeInEveryGroup) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  constexpr int kGroups = 200;
  double full = 0;
  double searched = 0;
  for (int group = 0; group < kGroups; ++group) {
    std::vector<float> row(128);
    std::ranges::generate(row, [&] { return normal(random); });
    const auto error = [&](Clipping clipping) {
      const std::vector<float> got = restore(quantize(row, Quantisation::Int4, clipping));
      double squares = 0;
      for (size_t i = 0; i < row.size(); ++i) squares += (got[i] - row[i]) * (got[i] - row[i]);
      return squares / 128;
    };
    EXPECT_LE(error(Clipping::Search), error(Clipping::None));
    full += error(Clipping::None) / kGroups;
    searched += error(Clipping::Search) / kGroups;
  }
  EXPECT_LT(full, 0.0115);
  EXPECT_LT(searched, 0.9 * full);
}

TEST(Quantize, ExtremeRowsStayInRangeAndFaultsStayVisible) {
  for (const Quantisation quantisation : kQuantisations) {
    SCOPED_TRACE(to_string(quantisation));
    for (const float largest : {Limits::max() / 2, 0x1p14F * Limits::min()}) {
      const std::vector<float> got = restore(quantize({largest, -largest}, quantisation));
      EXPECT_THAT(got, ElementsAre(testing::FloatEq(largest), testing::FloatEq(-largest)));
    }
    for (const float largest : {0.0F, Limits::min(), Limits::infinity(), -Limits::quiet_NaN()}) {
      const QuantisedRows rows = quantize({largest, 0}, quantisation);
      EXPECT_EQ(std::isfinite(restore(rows)[0]), std::isfinite(largest));
      EXPECT_THAT(rows.codes, Each(0));
    }
  }
}

/// A rank's weights in this process's memory.
struct HostWeights {
  HostWeights(const ModelConfig& config, const Shard& shard, const Checkpoint* checkpoint)
      : weights({config, shard, {}}, checkpoint, *backend, [](int64_t) {}) {}

  /// [inputs][outputs], as a GEMM sees them.
  std::vector<float> multiply_by_identity(const Weight& weight) {
    const int size = weight.inputs();
    const int stride = round_up(std::max(size, weight.outputs()), kTile);
    std::vector<float> identity(static_cast<size_t>(size) * stride);
    for (int i = 0; i < size; ++i) identity[i * stride + i] = 1;
    std::vector<float> out(identity.size());
    backend->run({.chunks = {{0, std::vector<TokenId>(size)}}}, [&](Operations& ops, Communicator&) {
      ops.linear({out.data(), DType::Float32, size, weight.outputs(), stride},
                 {identity.data(), DType::Float32, size, size, stride}, {weight});
    });
    std::vector<float> dense;
    for (int i = 0; i < size; ++i) dense.insert(dense.end(), &out[i * stride], &out[i * stride] + weight.outputs());
    return dense;
  }

  Recorder recorder;
  std::unique_ptr<Backend> backend = cpu::make_backend({}, recorder);
  Weights weights;
};

void expect_each_row_quantised(const ModelConfig& config, Shard shard, const Checkpoint* checkpoint) {
  HostWeights small(config, shard, checkpoint);
  const Quantisation quantisation = std::exchange(shard.quantisation, Quantisation::None);
  const HostWeights exact(config, shard, checkpoint);
  for (const LocalTensor& tensor : ShardLayout(config, shard, {}).tensors()) {
    if (tensor.is_vector()) continue;
    const Weight weight = small.weights.find(tensor.block, tensor);
    const bool is_8_bit_end = quantisation == Quantisation::Int4 && tensor.role != "positions";
    const Quantisation own = tensor.layer ? quantisation : is_8_bit_end ? Quantisation::Int8 : Quantisation::None;
    ASSERT_EQ(weight.quantisation, format_of(own));
    if (own == Quantisation::None) continue;
    const std::vector<float> got = small.multiply_by_identity(weight);
    const MatrixView rows = exact.weights.find(tensor.block, tensor).values;
    for (int row = 0; row < rows.rows; ++row) {
      const auto* first = reinterpret_cast<const float*>(rows.row(row));
      const std::vector<float> wanted = restore(
          quantize({first, first + rows.columns}, own, checkpoint != nullptr ? Clipping::Search : Clipping::None));
      for (int i = 0; i < rows.columns; ++i) ASSERT_EQ(got[i * rows.rows + row], wanted[i]) << row << ", " << i;
    }
  }
}

TEST(QuantisedWeights, AreEachRowRoundedOnAnySplitStoredOrMadeUp) {
  for (const char* family : {"gpt2", "llama"}) {  // Transposed and fused; gated, with padded rows.
    const ModelConfig config = parse_model_config(read_file(test::fixture(family) / "config.json"));
    const Checkpoint stored(test::fixture(family));
    for (const Quantisation quantisation : kQuantisations) {
      for (const int ranks : {1, 3}) {
        const Shard shard{{0, config.layers.size()}, 0, ranks - 1, split_evenly(ranks), quantisation};
        expect_each_row_quantised(config, shard, &stored);
        expect_each_row_quantised(config, shard, nullptr);
      }
    }
  }
}

class QuantisedFamily : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Each, QuantisedFamily, testing::ValuesIn(test::kFamilies), test::FamilyName());

// A bfloat16 job rounds weights, and activations too, to 8 significant bits, which makes its distance the yardstick.
// int8 has as many bits, and fp8 and int4 have four fewer.
TEST_P(QuantisedFamily, StaysNearTransformersAndHasTheSameBitsInAnyBatch) {
  const std::filesystem::path folder = test::fixture(GetParam());
  const Json reference = read_json_file(folder / "forced.json");
  for (const Quantisation quantisation : kQuantisations) {
    for (const DType type : {DType::Float32, DType::BFloat16, DType::Float16}) {
      SCOPED_TRACE(fmt::format("{} in {}", to_string(quantisation), to_string(type)));
      const auto run = [&](int step_tokens) {
        return test::WholeModel(folder, {.type = type, .quantisation = quantisation, .step_tokens = step_tokens})
            .logprobs(reference["tokens"]);
      };
      const std::vector<double> got = run(1);
      EXPECT_LT(test::distance_from(reference, got),
                (quantisation == Quantisation::Int8 ? 4 : 4 * 16) * reference["distances"]["bfloat16"].get<double>());
      EXPECT_EQ(run(40), got);
    }
  }
}

}  // namespace
}  // namespace lockstep
