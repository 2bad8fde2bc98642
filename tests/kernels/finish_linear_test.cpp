#include "tests/kernels/test_rank.h"

namespace lockstep::test {
namespace {

constexpr int kRows = 21;
constexpr int kInputs = 72;
constexpr int kOutputs = 301;

class FinishLinear : public testing::TestWithParam<DType> {};
INSTANTIATE_TEST_SUITE_P(Each, FinishLinear, kAllTypes, type_name);

TEST_P(FinishLinear, GivesTheBitsOfOneGemm) {
  const DType type = GetParam();
  for (const Activation activation : {Activation::None, Activation::Silu, Activation::Gelu, Activation::Relu}) {
    for (const bool is_gated : {false, true}) {
      Layer layer{.weight = random_values(kOutputs, kInputs, 1, type), .activation = activation};
      layer.bias = random_values(1, kOutputs, 2, DType::Float32);
      if (is_gated) layer.gate = random_values(kOutputs, kInputs, 3, type);
      TestRank rank(setup_for(type));
      const Linear linear = rank.linear(layer, {0, kOutputs}, type);
      const MatrixView in = rank.input(random_values(kRows, kInputs, 4, type), type);
      const LinearTerms value{.base = rank.output(kRows, kOutputs, DType::Float32), .bias = linear.bias};
      const LinearTerms gate{is_gated ? rank.output(kRows, kOutputs, DType::Float32) : MatrixView{}};
      const MatrixView out = rank.output(kRows, kOutputs, type);
      rank.run(batch_of({kRows}), [&](Operations& ops) {
        ops.linear(value.base, in, {linear.weight});
        if (is_gated) ops.linear(gate.base, in, {linear.gate});
        ops.finish_linear(out, value, gate, activation);
      });
      const Values in_steps = rank.collect(out);
      EXPECT_TRUE(SameBits(in_steps, rank.run_linear(in, linear, type)));
    }
  }
}

TEST_P(FinishLinear, AddsTheAdapterBeforeTheBiasAndWritesFromAnyColumn) {
  const DType type = GetParam();
  const Values base = random_values(kRows, kOutputs, 1, DType::Float32);
  const Values adapter = random_values(kRows, kOutputs, 2, DType::Float32);
  const Values bias = random_values(1, kOutputs, 3, DType::Float32);
  Values expected(kRows, kOutputs + 5, 7);
  TestRank rank(setup_for(type));
  const MatrixView out = rank.output(kRows, expected.columns, type);
  rank.write(out, expected);
  for (int row = 0; row < kRows; ++row) {
    for (int i = 0; i < kOutputs; ++i) {
      const float sum = (base.at(row, i) + adapter.at(row, i)) + bias.at(0, i);
      expected.at(row, i + 3) = (adapter.at(row, i) + adapter.at(row, i)) * sum;
    }
  }
  const LinearTerms value{rank.input(base, DType::Float32), rank.input(adapter, DType::Float32),
                          rank.input(bias, DType::Float32)};
  rank.run(batch_of({kRows}), [&](Operations& ops) {
    ops.finish_linear(out.sub_columns({3, 3 + kOutputs}), value, {value.adapter, value.adapter}, Activation::None);
  });
  EXPECT_TRUE(SameBits(rank.collect(out), expected.rounded(type)));
}

}  // namespace
}  // namespace lockstep::test
