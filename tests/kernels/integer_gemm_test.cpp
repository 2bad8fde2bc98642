// A CPU's GEMMs of 16-bit inputs with integer codes: their order, their precision and their limits.

#include <algorithm>
#include <cmath>
#include <vector>

#include <fmt/core.h>

#include "engine/diagnosis/selftest/quantised_values.h"
#include "tests/kernels/test_rank.h"

namespace lockstep::test {
namespace {

constexpr int kInputBlock = 32;

std::vector<QuantFormat> integer_layouts() {
  std::vector<QuantFormat> layouts = all_layouts();
  std::erase_if(layouts, [](const QuantFormat& format) { return format.code == Code::E4M3; });
  return layouts;
}

/// Of the block that holds this input.
float largest_near(const Values& x, int row, int input) {
  const int first = input / kInputBlock * kInputBlock;
  float largest = 0;
  for (int i = first; i < std::min(first + kInputBlock, x.columns); ++i)
    largest = std::max(largest, std::abs(x.at(row, i)));
  return largest;
}

class IntegerGemm : public testing::TestWithParam<std::tuple<DType, QuantFormat>> {
 protected:
  static constexpr int kRows = 70;
  static constexpr int kOutputs = 21;

  void SetUp() override {
    if (!on_cpu()) GTEST_SKIP() << "A GPU multiplies dequantised weights.";
    // Outliers make their neighbours round. One row is zero, and one has the largest numbers of one sign.
    for (size_t index = 0; index < x.elements.size(); index += 53) x.elements[index] *= 512;
    std::fill_n(&x.at(2, 0), x.columns, 0.0F);
    std::fill_n(&x.at(3, 0), x.columns, type == DType::Float16 ? -0x1.ffcp0F : -0x1.fep0F);
  }

  Values compute(int rows, int threads = 2) const {
    TestRank rank(setup_for(type, threads));
    const Linear linear = rank.linear(layer, {0, kOutputs}, type);
    return rank.run_linear(rank.input(x, type).first_rows(rows), linear, DType::Float32);
  }

  /// As docs/exactness.md has it.
  float in_written_order(int row, int output) const {
    const QuantisedRows& matrix = layer.quantised_weight.value();
    const int run = format.group == kInputBlock / 2 ? format.group : kInputBlock;
    float sum = 0;
    for (int first = 0; first < x.columns; first += run) {
      const float scale = std::ldexp(1.0F, std::ilogb(std::max(largest_near(x, row, first), 0x1p-50F)) - 14);
      double inputs = 0;
      double dot = 0;
      for (int i = first; i < std::min(first + run, x.columns); ++i) {
        const double number = std::nearbyint(x.at(row, i) / scale);
        inputs += number;
        dot += number * value_of(format.code, matrix.codes[static_cast<size_t>(output) * x.columns + i]);
      }
      Values affine(1, 2);
      affine.elements = {matrix.affine(output, first).scale, matrix.affine(output, first).offset};
      if (format.scale == GroupScale::Float) affine = affine.rounded(type);
      if (format.has_offsets) sum = std::fma(affine.at(0, 1), static_cast<float>(inputs) * scale, sum);
      sum = std::fma(static_cast<float>(dot), affine.at(0, 0) * scale, sum);
    }
    return sum * row_scale(output);
  }

  float row_scale(int output) const { return layer.scale.rows > 0 ? layer.scale.at(0, output) : 1; }

  const DType type = std::get<0>(GetParam());
  const QuantFormat format = std::get<1>(GetParam());
  const Layer layer =
      random_quantised_layer(format, kOutputs, fitting_inputs(format, 330), /*gated=*/false, type, DeviceKind::Cpu);
  Values x = random_values(kRows, layer.weight.columns, 5, type);
};

TEST_P(IntegerGemm, KeepsTheWrittenOrder) {
  Values expected(kRows, kOutputs);
  for (int row = 0; row < kRows; ++row) {
    for (int output = 0; output < kOutputs; ++output) expected.at(row, output) = in_written_order(row, output);
  }
  for_each_variant([&](int threads) {
    for (const int rows : {1, 2, 3, 5, kRows})
      EXPECT_TRUE(SameBits(compute(rows, threads), expected.sub_rows({0, rows}))) << rows << " rows";
  });
}

TEST_P(IntegerGemm, ErrsByNoMoreThanTheRoundingOfItsInputs) {
  Reference expected = linear_reference(x, layer);
  for (int row = 0; row < kRows; ++row) {
    for (int input = 0; input < x.columns; ++input) {
      const double moved = 0x1p-15 * largest_near(x, row, input);
      for (int output = 0; output < kOutputs; ++output) {
        expected.elements[row * kOutputs + output].error +=
            moved * std::abs(layer.weight.at(output, input)) * row_scale(output);
      }
    }
  }
  EXPECT_TRUE(Matches(compute(kRows), DType::Float32, expected));
}

TEST_P(IntegerGemm, TurnsOnlyARowThatIsNotFiniteToNaN) {
  const Values clean = compute(3);
  for (const float spoiler : {NAN, INFINITY, -INFINITY}) {
    x.at(0, x.columns - 1) = spoiler;
    for (const int rows : {1, 3}) {
      const Values out = compute(rows);
      for (int output = 0; output < kOutputs; ++output) ASSERT_TRUE(std::isnan(out.at(0, output))) << spoiler;
      if (rows == 1) continue;
      EXPECT_TRUE(SameBits(out.sub_rows({1, rows}), clean.sub_rows({1, rows})));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, IntegerGemm,
                         testing::Combine(testing::Values(DType::BFloat16, DType::Float16),
                                          testing::ValuesIn(integer_layouts())),
                         [](const auto& test) {
                           return fmt::format("{}_{}", to_string(std::get<0>(test.param)),
                                              name_of(std::get<1>(test.param)));
                         });

}  // namespace
}  // namespace lockstep::test
