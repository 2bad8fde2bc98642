// GEMMs and embeddings with quantised weights, in every layout and job type.

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include <fmt/core.h>

#include "engine/diagnosis/selftest/quantised_values.h"
#include "tests/kernels/test_rank.h"

namespace lockstep::test {
namespace {

struct QuantisedShape {
  int inputs;  ///< Rounded up for layouts with superblocks.
  int outputs;
  int rows;
  bool gated = false;
  bool with_everything = false;  ///< Biases, row scales and an activation.
};

constexpr std::array kQuantisedShapes{
    QuantisedShape{.inputs = 9, .outputs = 1, .rows = 67},
    QuantisedShape{.inputs = 203, .outputs = 150, .rows = 300, .with_everything = true},
    QuantisedShape{.inputs = 600, .outputs = 90, .rows = 67, .gated = true, .with_everything = true},
    QuantisedShape{.inputs = 1024, .outputs = 80, .rows = 40, .gated = true},
    QuantisedShape{.inputs = 8360, .outputs = 37, .rows = 40},
};

class Quantised : public testing::TestWithParam<std::tuple<DType, QuantFormat>> {
 protected:
  BackendSetup setup(int threads = 2) const {
    BackendSetup result = setup_for(type, threads);
    result.limits.quantised_weights = true;
    result.limits.gemm_inputs = fitting_inputs(format, kQuantisedShapes.back().inputs);
    return result;
  }

  Layer layer_of(const QuantisedShape& shape) const {
    QuantFormat layout = format;
    layout.has_row_scales |= shape.with_everything;
    Layer layer = random_quantised_layer(layout, shape.outputs, fitting_inputs(format, shape.inputs), shape.gated, type,
                                         test_device());
    if (shape.with_everything) {
      layer.activation = Activation::Silu;
      layer.bias = random_values(1, shape.outputs, 3, DType::Float32);
      if (shape.gated) layer.gate_bias = random_values(1, shape.outputs, 4, DType::Float32);
    }
    return layer;
  }

  /// Multiplies by the identity, which leaves nothing to round, in few rows and in many.
  void expect_exact_weights(const QuantisedRows& matrix) const {
    const Layer layer{.weight = dequantised(matrix, type, test_device()), .quantised_weight = matrix};
    Values identity(matrix.inputs, matrix.inputs);
    Values expected(matrix.inputs, matrix.rows);
    for (int input = 0; input < matrix.inputs; ++input) {
      identity.at(input, input) = 1;
      // A sum starts from +0, so it is never -0.
      for (int output = 0; output < matrix.rows; ++output)
        expected.at(input, output) = 0.0F + layer.weight.at(output, input);
    }
    for_each_variant([&](int threads) {
      TestRank rank(setup(threads));
      const Linear linear = rank.linear(layer, {0, matrix.rows}, type);
      const MatrixView in = rank.input(identity, type);
      for (const int count : {8, matrix.inputs}) {
        Values out(matrix.inputs, matrix.rows);
        for (int row = 0; row < matrix.inputs; row += count)
          out.paste(rank.run_linear(in.sub_rows({row, row + count}), linear, DType::Float32), row);
        EXPECT_TRUE(SameBits(out, expected)) << count << " rows at a time";
      }
    });
  }

  const DType type = std::get<0>(GetParam());
  const QuantFormat format = std::get<1>(GetParam());
};

TEST_P(Quantised, MatchesTheReferenceWithTheSameBitsForAnyRowsAndSlice) {
  struct Case {
    Layer layer;
    Linear whole;
    std::vector<std::pair<Range, Linear>> slices;
  };
  TestRank rank(setup());
  std::vector<Case> cases;
  for (const QuantisedShape& shape : kQuantisedShapes) {
    Case& next = cases.emplace_back(Case{layer_of(shape)});
    next.whole = rank.linear(next.layer, {0, shape.outputs}, type);
    const int cut = std::min(kTile, shape.outputs);
    for (const Range slice : {Range{0, cut}, Range{cut, shape.outputs}})
      next.slices.emplace_back(slice, rank.linear(next.layer, slice, type));
  }

  for (size_t index = 0; index < cases.size(); ++index) {
    const auto& [layer, whole, slices] = cases[index];
    const int all_rows = kQuantisedShapes[index].rows;
    SCOPED_TRACE(fmt::format("{} inputs, {} outputs", whole.weight.inputs(), whole.weight.outputs()));
    const Values x = random_values(all_rows, whole.weight.inputs(), 5, type);
    const MatrixView in = rank.input(x, type);
    const Values all = rank.run_linear(in, whole, DType::Float32);
    const Reference expected = linear_reference(multiplied_inputs(x, layer, type, test_device()), layer);
    EXPECT_TRUE(Matches(all, DType::Float32, expected)) << all_rows << " rows";

    for (const int count : {1, 2, 7, 8, 9, 16, 17, 33, 40, 67, 130}) {
      if (count > all_rows) break;
      SCOPED_TRACE(fmt::format("the last {} rows alone", count));
      const Range rows{all_rows - count, all_rows};
      const MatrixView some = in.sub_rows(rows);
      ASSERT_TRUE(SameBits(rank.run_linear(some, whole, DType::Float32), all.sub_rows(rows)));
      for (const auto& [slice, linear] : slices) {
        ASSERT_TRUE(SameBits(rank.run_linear(some, linear, type), all.part(rows, slice).rounded(type)))
            << "outputs " << slice.begin << " to " << slice.end << " in the job's type";
      }
    }
  }
}

// A CPU multiplies float32 weights, whatever the job's type, and a GPU those of that type.
TEST_P(Quantised, HasTheBitsOfThePlainGemmOnTheDequantisedWeights) {
  if (multiplies_integers(format, type, test_device())) GTEST_SKIP() << "IntegerGemm tests the order that it has.";
  for (const QuantisedShape& shape : {kQuantisedShapes[2], kQuantisedShapes[4]}) {
    const Layer layer = layer_of(shape);
    Layer plain = layer;
    plain.quantised_weight = plain.quantised_gate = std::nullopt;
    const Values x = random_values(shape.rows, layer.weight.columns, 5, type);
    std::optional<Values> expected;
    for_each_variant([&](int threads) {
      TestRank rank(setup(threads));
      const Linear linear = rank.linear(layer, {0, shape.outputs}, type);
      const MatrixView in = rank.input(x, type);
      if (!expected) {
        const Linear plain_linear = rank.linear(plain, {0, shape.outputs}, on_cpu() ? DType::Float32 : type);
        expected = rank.run_linear(in, plain_linear, DType::Float32);
      }
      for (const int rows : {1, 2, 3, 25, shape.rows}) {
        EXPECT_TRUE(
            SameBits(rank.run_linear(in.first_rows(rows), linear, DType::Float32), expected->sub_rows({0, rows})))
            << x.columns << " inputs, " << rows << " rows";
      }
    });
  }
}

TEST_P(Quantised, DecodesEveryCodeExactly) {
  QuantFormat layout = format;
  layout.has_row_scales = false;
  QuantisedRows matrix = random_quantised(layout, 2 * kTile + 1, kSuperblock, 1, 4);
  const int codes = 1 << bits_of(format.code);
  const int lowest = format.code == Code::Nonlinear4 || format.code == Code::E2M1 ? 0 : -codes / 2;
  for (size_t index = 0; index < matrix.codes.size(); ++index) {
    // Each row has every code, and has them in other places than the last.
    const auto code = static_cast<int8_t>(lowest + static_cast<int>((index + index / kSuperblock * 7) % codes));
    if (format.code != Code::E4M3 || (code & 0x7F) != 0x7F) matrix.codes[index] = code;
  }
  for (size_t index = 0; index < matrix.scale_codes.size(); ++index) {
    // Every scale that gives finite weights, which on a GPU must fit float16.
    const size_t exponent = on_cpu() ? index % 253 : 127 - 23 + index % 37;
    if (format.scale == GroupScale::E8M0) matrix.scale_codes[index] = static_cast<int8_t>(exponent);
    if (format.scale == GroupScale::E4M3) matrix.scale_codes[index] = static_cast<int8_t>(index % 127);
  }
  expect_exact_weights(matrix);
}

TEST_P(Quantised, PacksTheSameBytesInParts) {
  const QuantisedRows matrix = random_quantised(format, 3 * kTile + 5, fitting_inputs(format, 300), 1, 1);
  TestRank rank(setup());
  const MatrixView whole = upload(rank.backend(), matrix, {0, matrix.rows}, type).values;

  // Over other bytes, so that padding which is left as it was shows.
  const MatrixView parts =
      upload(rank.backend(), random_quantised(format, 4 * kTile, matrix.inputs, 2, 1), {0, 4 * kTile}, type).values;
  for (const Range rows : {Range{kTile, matrix.rows}, Range{0, kTile}})
    rank.backend().upload_packed(parts.sub_rows(rows), sub_rows(matrix, rows));
  EXPECT_TRUE(read_bytes(rank.backend(), parts) == read_bytes(rank.backend(), whole.first_rows(parts.rows)));
}

TEST_P(Quantised, EmbedsOwnTokensAndZeroesTheRest) {
  constexpr Range kVocabulary{32, 85};
  const std::vector<TokenId> tokens{3, 32, 84, 47, 85, 48, 70, 31};
  for (const bool scaled : {false, true}) {
    const float scale = scaled ? 12.3F : 1;
    const Layer table = layer_of({.inputs = 1100, .outputs = kVocabulary.size(), .with_everything = scaled});
    Values expected(static_cast<int>(tokens.size()), table.weight.columns);
    for (int row = 0; row < expected.rows; ++row) {
      if (!kVocabulary.contains(tokens[row])) continue;
      const int entry = tokens[row] - kVocabulary.begin;
      const float row_scale = table.scale.rows > 0 ? table.scale.at(0, entry) : 1;
      for (int column = 0; column < expected.columns; ++column)
        expected.at(row, column) = table.weight.at(entry, column) * row_scale * scale;
    }
    for_each_variant([&](int threads) {
      TestRank rank(setup(threads));
      const Weight own = rank.linear(table, {0, kVocabulary.size()}, type).weight;
      const MatrixView out = rank.output(expected.rows, expected.columns, type);
      rank.run({.chunks = {{0, tokens, {0}}}},
               [&](Operations& operations) { operations.embed(out, own, kVocabulary, scale); });
      EXPECT_TRUE(SameBits(rank.collect(out), expected.rounded(type))) << "times " << scale;
    });
  }
}

INSTANTIATE_TEST_SUITE_P(All, Quantised, testing::Combine(kAllTypes, testing::ValuesIn(all_layouts())),
                         [](const auto& test) {
                           return fmt::format("{}_{}", to_string(std::get<0>(test.param)),
                                              name_of(std::get<1>(test.param)));
                         });

// The reference that the tests above rely on rounds scales, so it has its own loop.
TEST(QuantisedReference, IsThatOfTheCanonicalLayoutsInFloat32) {
  for (const QuantFormat& format : all_layouts()) {
    const QuantisedRows matrix = random_quantised(format, 3, fitting_inputs(format, 300), 1, 1);
    Values expected(matrix.rows, matrix.inputs);
    for (int row = 0; row < matrix.rows; ++row) matrix.dequantise(row, std::span(&expected.at(row, 0), matrix.inputs));
    EXPECT_TRUE(SameBits(dequantised(matrix, DType::Float32, test_device()), expected)) << name_of(format);
  }
}

}  // namespace
}  // namespace lockstep::test
