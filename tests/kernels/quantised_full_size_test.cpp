// The layers of an 8B model in every quantised layout. Only at this size does a GPU take each of its kernels and fill
// all its multiprocessors. Results are compared by their digests, so that they need not cross the bus.

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "engine/diagnosis/selftest/quantised_values.h"
#include "tests/kernels/test_rank.h"
#include "tests/support/repeating_weight.h"

namespace lockstep::test {
namespace {

struct FullShape {
  int outputs;
  int inputs;
  bool gated = false;
};

constexpr std::array kRowCounts{1,  2,   7,   8,   9,   15,  16,  17,  31,  32,  33,   63,   64,
                                65, 127, 128, 129, 255, 256, 257, 511, 512, 513, 1000, 2047, 2048};

Linear slice_of(Linear linear, Range outputs) {
  for (Weight* weight : {&linear.weight, &linear.gate}) {
    if (*weight)
      *weight = {weight->values.sub_rows(outputs), weight->scales.sub_columns(outputs), weight->quantisation};
  }
  return linear;
}

/// Computes `out` if there is a layer to, and gives a digest of each of its rows.
std::vector<uint64_t> row_digests(TestRank& rank, MatrixView out, MatrixView in = {}, const Linear* linear = nullptr) {
  rank.run(batch_of(std::vector(out.rows, 1)), [&](Operations& operations) {
    if (linear != nullptr) operations.linear(out, in, *linear);
    operations.reduce_logits(out);
  });
  const std::vector<LogitSummary> summaries = rank.backend().logit_summaries();
  EXPECT_TRUE(std::ranges::all_of(summaries, &LogitSummary::finite));
  std::vector<uint64_t> digests(summaries.size());
  std::ranges::transform(summaries, digests.begin(), &LogitSummary::digest);
  return digests;
}

using QuantisedFullSize = testing::TestWithParam<std::tuple<DType, FullShape>>;

TEST_P(QuantisedFullSize, HasTheSameBitsForAnyRowsAndSlice) {
  if (on_cpu()) GTEST_SKIP() << "It would take a CPU hours, whose kernels do not depend on these sizes.";
  const auto& [type, shape] = GetParam();
  const int all_rows = type == DType::Float32 ? 33 : kRowCounts.back();  // float32 has no tensor cores.
  const std::array<Range, 2> slices{{{0, shape.outputs}, {3 * 688, 4 * 688}}};

  BackendSetup setup = setup_for(type);
  setup.limits.rows = setup.limits.sequences = all_rows;
  setup.limits.vocabulary = shape.outputs;
  setup.limits.gemm_elements = int64_t{all_rows} * shape.outputs * (shape.gated ? 2 : 1);
  setup.limits.gemm_inputs = shape.inputs;
  setup.limits.quantised_weights = true;
  TestRank rank(setup);

  std::vector<Linear> layers;
  for (const QuantFormat& format : all_layouts()) {
    Linear& layer = layers.emplace_back(
        Linear{.weight = repeating_weight(rank.backend(), format, shape.outputs, shape.inputs, type, 1)});
    if (shape.gated) {
      layer.gate = repeating_weight(rank.backend(), format, shape.outputs, shape.inputs, type, 2);
      layer.activation = Activation::Silu;
    }
    for (const Range slice : slices) rank.backend().prepare(slice_of(layer, slice), all_rows);
  }
  const auto matrix = [&](DType element, int columns) {
    return MatrixView{rank.backend().allocate(int64_t{all_rows} * columns * size_of(element)), element, all_rows,
                      columns, columns};
  };
  const MatrixView in = matrix(type, shape.inputs);
  const MatrixView whole = matrix(DType::Float32, shape.outputs);
  const MatrixView out = matrix(DType::Float32, shape.outputs);
  rank.backend().fill_random(in, 3, 0, 0, 1);

  for (const Linear& layer : layers) {
    SCOPED_TRACE(name_of(layer.weight.quantisation));
    const std::vector<uint64_t> all = row_digests(rank, whole, in, &layer);
    ASSERT_NE(all.front(), all.back());
    for (const Range slice : slices) {
      const std::vector<uint64_t> expected = row_digests(rank, whole.sub_columns(slice));
      const Linear part = slice_of(layer, slice);
      for (const int count : kRowCounts) {
        if (count > all_rows) break;
        // Each row lands in another place than last time, so that one left unwritten shows.
        const Range rows{all_rows - count, all_rows};
        const std::vector<uint64_t> digests =
            row_digests(rank, out.sub_columns({0, slice.size()}).first_rows(count), in.sub_rows(rows), &part);
        const auto wrong = std::mismatch(digests.begin(), digests.end(), expected.begin() + rows.begin).first;
        if (wrong == digests.end()) continue;
        ADD_FAILURE() << fmt::format("Row {} of {} differs in outputs {} to {}.", wrong - digests.begin(), count,
                                     slice.begin, slice.end);
        break;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, QuantisedFullSize,
                         testing::Combine(kAllTypes, testing::Values(FullShape{6144, 4096}, FullShape{4096, 14336},
                                                                     FullShape{14336, 4096, true})),
                         [](const auto& test) {
                           const FullShape& shape = std::get<1>(test.param);
                           return fmt::format("{}_K{}_N{}", to_string(std::get<0>(test.param)), shape.inputs,
                                              shape.outputs);
                         });

}  // namespace
}  // namespace lockstep::test
