#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include <fmt/core.h>
#include <malloc.h>

#include "engine/inference/backend/footprint.h"
#include "tests/kernels/test_rank.h"

namespace lockstep::test {
namespace {

struct Shape {
  int inputs;
  int outputs;
  bool biased = false;
  Activation activation = Activation::None;
  bool gated = false;
  int rows = 300;
};

const std::vector<Shape> kShapes{
    {.inputs = 8, .outputs = 1, .biased = true},
    {.inputs = 72, .outputs = 50, .biased = true},
    {.inputs = 250, .outputs = 101, .biased = true, .activation = Activation::GeluTanh},
    {.inputs = 200, .outputs = 90, .biased = true, .activation = Activation::Silu, .gated = true},
    {.inputs = 576, .outputs = 520},
    {.inputs = 1040, .outputs = 144, .activation = Activation::GeluTanh, .gated = true},
    {.inputs = 48, .outputs = 20011, .rows = 33},
    {.inputs = 56, .outputs = 30, .biased = true, .activation = Activation::Silu, .gated = true, .rows = 4100},
    // For 67, 200 and 300 rows, an H100 takes these two in tiles of 96, 192 and 224 weight rows.
    {.inputs = 24, .outputs = 4701, .biased = true, .activation = Activation::Silu, .gated = true},
    {.inputs = 40, .outputs = 9001, .biased = true},
    {.inputs = 136, .outputs = 40, .biased = true, .activation = Activation::Relu},
    {.inputs = 144, .outputs = 150, .biased = true, .activation = Activation::Gelu},
    {.inputs = 152, .outputs = 70, .activation = Activation::Gelu, .gated = true},
    {.inputs = 160, .outputs = 150, .biased = true, .activation = Activation::QuickGelu},
    {.inputs = 168, .outputs = 70, .biased = true, .activation = Activation::ReluSquared, .gated = true},
    {.inputs = 4096, .outputs = 80, .activation = Activation::Silu},
    {.inputs = 8192, .outputs = 33},
    {.inputs = 8200, .outputs = 40, .biased = true, .activation = Activation::GeluTanh},
    {.inputs = 14336, .outputs = 24, .biased = true, .activation = Activation::Silu, .gated = true},
    {.inputs = 28672, .outputs = 20, .biased = true},
};

constexpr std::array kActivations{Activation::GeluTanh, Activation::Silu,      Activation::Relu,
                                  Activation::Gelu,     Activation::QuickGelu, Activation::ReluSquared};

// Its outputs spread over about ±6, where the activations bend.
Layer random_layer(const Shape& shape, DType type) {
  const float spread = 6 / std::sqrt(static_cast<float>(shape.inputs));
  Layer layer{.weight = random_values(shape.outputs, shape.inputs, 1, type, spread), .activation = shape.activation};
  if (shape.biased) layer.bias = random_values(1, shape.outputs, 2, DType::Float32);
  if (shape.gated) layer.gate = random_values(shape.outputs, shape.inputs, 3, type, spread);
  if (shape.gated && shape.biased) layer.gate_bias = random_values(1, shape.outputs, 4, DType::Float32);
  return layer;
}

BackendSetup setup_for_gemm(const Shape& shape, DType type, int threads = 2) {
  BackendSetup setup = setup_for(type, threads);
  setup.limits.rows = shape.rows;
  const int64_t band_rows = std::min(shape.rows, footprint::kGemmBandRows);
  setup.limits.gemm_elements = band_rows * round_up(shape.outputs, kTile) * (shape.gated ? 2 : 1);
  return setup;
}

class Gemm : public testing::TestWithParam<std::tuple<DType, Shape>> {
 protected:
  const DType type = std::get<0>(GetParam());
  const Shape shape = std::get<1>(GetParam());
  const Layer layer = random_layer(shape, type);
  const Values x = random_values(shape.rows, shape.inputs, 5, type);
};

TEST_P(Gemm, MatchesTheReferenceWithTheSameBitsForAnyRows) {
  const Reference expected = linear_reference(x, layer);
  TestRank rank(setup_for_gemm(shape, type));
  const Linear linear = rank.linear(layer, {0, shape.outputs}, type);
  const MatrixView in = rank.input(x, type);
  const Values all = rank.run_linear(in, linear, DType::Float32);
  EXPECT_TRUE(Matches(all, DType::Float32, expected)) << shape.rows << " rows";

  for (const int count : {1, 2, 7, 8, 9, 16, 17, 33, 67, 200, 300}) {
    if (count > shape.rows) break;
    SCOPED_TRACE(fmt::format("the last {} rows alone", count));
    const Range rows{shape.rows - count, shape.rows};
    const Values wide = rank.run_linear(in.sub_rows(rows), linear, DType::Float32);
    ASSERT_TRUE(Matches(wide, DType::Float32, expected, rows.begin));
    EXPECT_TRUE(SameBits(wide, all.sub_rows(rows)));
    if (type != DType::Float32) {
      EXPECT_TRUE(SameBits(rank.run_linear(in.sub_rows(rows), linear, type), wide.rounded(type))) << "16-bit output";
    }
  }
}

TEST_P(Gemm, HasTheSameBitsInAnySlice) {
  const int first_cut = std::min(kTile, shape.outputs);
  const int second_cut = std::max(first_cut, shape.outputs * 2 / 3 / kTile * kTile);
  const std::array<Range, 4> slices{{{0, first_cut}, {first_cut, second_cut}, {second_cut, shape.outputs}, {0, 0}}};
  TestRank rank(setup_for_gemm(shape, type));
  const Linear whole = rank.linear(layer, {0, shape.outputs}, type);
  std::map<const Range*, Linear> parts;
  for (const Range& slice : slices) parts[&slice] = rank.linear(layer, slice, type);

  const MatrixView all_rows = rank.input(x, type);
  for (const int count : {1, 9, std::min(67, shape.rows)}) {
    const MatrixView in = all_rows.first_rows(count);
    const Values expected = rank.run_linear(in, whole, DType::Float32);
    for (const auto& [slice, linear] : parts) {
      EXPECT_TRUE(SameBits(rank.run_linear(in, linear, DType::Float32), expected.sub_columns(*slice)))
          << count << " rows, outputs " << slice->begin << " to " << slice->end;
    }
  }
}

TEST_P(Gemm, WeightsThatAreNotQuantisedMayHaveScalesToo) {
  Layer scaled = layer;
  scaled.scale = random_values(1, shape.outputs, 6, DType::Float32, 0.1F, 0.22F);
  TestRank rank(setup_for_gemm(shape, type));
  const Linear linear = rank.linear(scaled, {0, shape.outputs}, type);
  const MatrixView in = rank.input(x, type);
  const Values all = rank.run_linear(in, linear, DType::Float32);
  EXPECT_TRUE(Matches(all, DType::Float32, linear_reference(x, scaled)));
  EXPECT_TRUE(SameBits(rank.run_linear(in.first_rows(1), linear, DType::Float32), all.sub_rows({0, 1})));
}

INSTANTIATE_TEST_SUITE_P(All, Gemm, testing::Combine(kAllTypes, testing::ValuesIn(kShapes)), [](const auto& test) {
  const Shape& shape = std::get<1>(test.param);
  return fmt::format("{}_K{}_N{}{}", to_string(std::get<0>(test.param)), shape.inputs, shape.outputs,
                     shape.gated ? "_gated" : "");
});

using GemmDispatcher = testing::TestWithParam<DType>;

TEST_P(GemmDispatcher, HaveTheSameBitsWithAnyThreadsAndInstructionSet) {
  const Shape shape{.inputs = 1100, .outputs = 330, .biased = true, .activation = Activation::GeluTanh, .gated = true};
  const Layer layer = random_layer(shape, GetParam());
  std::map<int, Values> first;
  for_each_variant([&](int threads) {
    TestRank rank(setup_for_gemm(shape, GetParam(), threads));
    const Linear linear = rank.linear(layer, {0, shape.outputs}, GetParam());
    const MatrixView in = rank.input(random_values(110, shape.inputs, 5, GetParam()), GetParam());
    for (const int rows : {1, 5, 110, 1, 5, 110}) {
      const Values out = rank.run_linear(in.first_rows(rows), linear, DType::Float32);
      EXPECT_TRUE(SameBits(out, first.try_emplace(rows, out).first->second)) << rows << " rows";
    }
  });
}

// Hosts with vector widths that this one lacks agree with it if each keeps the order that is written down.
TEST_P(GemmDispatcher, KeepTheWrittenOrderOnTheCpu) {
  if (!on_cpu()) GTEST_SKIP() << "A GPU has its own order.";
  const Shape shape{.inputs = 1100, .outputs = 18, .rows = 20};
  const Layer layer = random_layer(shape, GetParam());
  const Values x = random_values(shape.rows, shape.inputs, 5, GetParam());
  Values expected(shape.rows, shape.outputs);
  for (int row = 0; row < shape.rows; ++row) {
    for (int output = 0; output < shape.outputs; ++output) {
      std::array<float, 16> sums{};
      for (int k = 0; k < shape.inputs; ++k)
        sums[k % 16] = std::fma(x.at(row, k), layer.weight.at(output, k), sums[k % 16]);
      for (const int apart : {8, 4, 2, 1}) {
        for (int i = 0; i < apart; ++i) sums[i] += sums[i + apart];
      }
      expected.at(row, output) = sums[0];
    }
  }
  for_each_variant([&](int threads) {
    TestRank rank(setup_for_gemm(shape, GetParam(), threads));
    const Linear linear = rank.linear(layer, {0, shape.outputs}, GetParam());
    EXPECT_TRUE(SameBits(rank.run_linear(rank.input(x, GetParam()), linear, DType::Float32), expected));
  });
}

TEST(CpuGemm, TakeTheScratchThatThePlanCounts) {
  const auto heap_bytes = [] { return static_cast<int64_t>(::mallinfo2().uordblks + ::mallinfo2().hblkhd); };
  if (!on_cpu() || heap_bytes() == 0) GTEST_SKIP() << "It measures glibc's heap, which a GPU or a sanitizer bypasses.";
  constexpr int kThreads = 4;
  const Shape shape{.inputs = 1024, .outputs = 1024, .rows = 384};
  TestRank rank(setup_for_gemm(shape, DType::Float32, kThreads));
  const Linear linear = rank.linear(random_layer(shape, DType::Float32), {0, shape.outputs}, DType::Float32);
  const MatrixView in = rank.input(random_values(shape.rows, shape.inputs, 5, DType::Float32), DType::Float32);
  const MatrixView out = rank.output(shape.rows, shape.outputs, DType::Float32);

  const int64_t before = heap_bytes();
  rank.run(batch_of({shape.rows}), [&](Operations& operations) { operations.linear(out, in, linear); });
  const int64_t planned =
      footprint::scratch_bytes(DeviceKind::Cpu, {.rows = shape.rows, .gemm_inputs = shape.inputs}, kThreads);
  EXPECT_LE(heap_bytes() - before, planned);
  EXPECT_GE(heap_bytes() - before, planned * 9 / 10);
}

TEST_P(GemmDispatcher, ActivateTheWholeRangeOfInputs) {
  const std::vector<float> extremes{-60000, -1000, -100, -88.5F, -87.5F, -30, 0, 1e-30F, 30, 87.5F, 88.5F, 1000, 60000};
  const Shape shape{.inputs = 16, .outputs = 1000};
  const Values x(67, shape.inputs);
  for (const Activation activation : kActivations) {
    SCOPED_TRACE(fmt::format("activation {}", static_cast<int>(activation)));
    Layer layer{.weight = Values(shape.outputs, shape.inputs),
                .bias = random_values(1, shape.outputs, 1, DType::Float32, 15),
                .activation = activation};
    std::ranges::copy(extremes, layer.bias.elements.begin());
    std::optional<Values> first;
    for_each_variant([&](int threads) {
      TestRank rank(setup_for_gemm(shape, GetParam(), threads));
      const Linear linear = rank.linear(layer, {0, shape.outputs}, GetParam());
      const MatrixView in = rank.input(x, GetParam());
      const Values out = rank.run_linear(in, linear, DType::Float32);
      if (!first) first = out;
      EXPECT_TRUE(SameBits(out, *first));
      EXPECT_TRUE(SameBits(rank.run_linear(in.first_rows(1), linear, DType::Float32), out.sub_rows({0, 1})));
    });
    EXPECT_TRUE(Matches(first.value_or(x), DType::Float32, linear_reference(x, layer)));
  }
}

TEST_P(GemmDispatcher, ActivateNaNToNaN) {
  const Shape shape{.inputs = 16, .outputs = 40};
  for (const Activation activation : kActivations) {
    Layer layer{
        .weight = Values(shape.outputs, shape.inputs), .bias = Values(1, shape.outputs), .activation = activation};
    layer.bias.at(0, 3) = NAN;
    TestRank rank(setup_for_gemm(shape, GetParam()));
    const Linear linear = rank.linear(layer, {0, shape.outputs}, GetParam());
    for (const int rows : {1, 67}) {
      const Values out = rank.run_linear(rank.input(Values(rows, shape.inputs), GetParam()), linear, DType::Float32);
      EXPECT_TRUE(std::isnan(out.at(0, 3))) << "activation " << static_cast<int>(activation) << ", rows " << rows;
    }
  }
}

TEST_P(GemmDispatcher, KeepNaNInItsOwnRow) {
  const Shape shape{.inputs = 72, .outputs = 50, .biased = true, .activation = Activation::Silu, .gated = true};
  TestRank rank(setup_for_gemm(shape, GetParam()));
  const Linear linear = rank.linear(random_layer(shape, GetParam()), {0, shape.outputs}, GetParam());
  for (const int rows : {3, 67}) {
    Values x = random_values(rows, shape.inputs, 5, GetParam());
    Values clean = rank.run_linear(rank.input(x, GetParam()), linear, GetParam());
    x.at(1, 0) = NAN;
    const Values out = rank.run_linear(rank.input(x, GetParam()), linear, GetParam());
    for (int output = 0; output < shape.outputs; ++output) ASSERT_TRUE(std::isnan(out.at(1, output))) << output;
    clean.paste(out.sub_rows({1, 2}), 1);
    EXPECT_TRUE(SameBits(out, clean));
  }
}

INSTANTIATE_TEST_SUITE_P(All, GemmDispatcher, kAllTypes, type_name);

}  // namespace
}  // namespace lockstep::test
