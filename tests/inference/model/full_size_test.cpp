// One layer of each public model's size, in any batch and any slice. Only here do products have several chunks and
// does cuBLASLt choose the algorithms that real models get. It is too slow for a CPU.

#include <cstring>
#include <numeric>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "engine/inference/model/layout.h"
#include "engine/inference/model/weights/weights.h"
#include "tests/inference/model/specs.h"
#include "tests/support/device.h"
#include "tests/support/model_shapes.h"

namespace lockstep {
namespace {

constexpr int kRows = 2048;

/// A rank's columns of an activation, on the host.
struct Slice {
  Range columns;
  std::vector<uint16_t> elements;
};

/// One rank's part of a layer, whose every operation is fed the same made-up input on any split.
class LayerPart {
 public:
  LayerPart(const ModelConfig& config, DType type, Quantisation quantisation, int ranks, int tp_rank)
      : layout_(config,
                {.layers = {1, 2}, .tp_rank = tp_rank, .fractions = split_evenly(ranks), .quantisation = quantisation},
                {type, kRows, kRows, 1, kRows}),
        backend_(test::make_test_backend({.limits = layout_.work_limits()}, recorder_)),
        hidden_(random(type, kRows, config.hidden_size)),
        wide_(random(type, kRows, test::mlp_of(config).width)) {
    const Weights weights(layout_, nullptr, *backend_, [](int64_t) {});
    const auto linear = [&](int block, std::string_view role) {
      return Linear{weights.find(block, {role}), weights.find(block, {role, TensorKind::Bias}).values};
    };
    linears_ = {linear(0, "qkv"), linear(0, kOutputRole), linear(1, "up"), linear(1, kOutputRole)};
    linears_[2].gate = weights.find(1, {kGateRole});
    linears_[2].activation = test::mlp_of(config).activation;
    qkv_ = random(DType::Float32, kRows, linears_[0].weight.outputs());

    const AttentionSpec& spec = test::attention_of(config, 1);
    const int group_size = spec.query_heads / spec.kv_heads;
    const Shard& shard = layout_.shard();
    const Range queries = shard.own(spec.query_heads, 1);
    attention_ = {
        queries, {queries.begin / group_size, ceil_div(queries.end, group_size)}, group_size, spec.head_size, 0.1F};
    attention_.cache = backend_->allocate(layout_.cache_bytes());
    attention_.window = spec.window;
    if (spec.rope) attention_.rope = random(DType::Float32, kRows, spec.rope->size);
    const Range hidden = shard.own(config.hidden_size, kTile);
    columns_ = {queries.scaled(spec.head_size), hidden, shard.own(wide_.columns, kTile), hidden};
    for (size_t i = 0; i < linears_.size(); ++i) {
      outputs_[i] = random(type, kRows, columns_[i].size());
      backend_->prepare(linears_[i], kRows);
    }
  }

  /// Computes the rows in steps of these sizes, and then in one step of the rest.
  std::array<Slice, 4> run(std::vector<int> steps) {
    steps.push_back(kRows - std::accumulate(steps.begin(), steps.end(), 0));
    std::vector<int32_t> pages(layout_.capacity().pages());
    std::iota(pages.begin(), pages.end(), 0);
    Range rows;
    for (const int count : steps) {
      rows = {rows.end, rows.end + count};
      backend_->run({.chunks = {{rows.begin, std::vector<TokenId>(count), pages}}},
                    [&](Operations& ops, Communicator&) {
                      ops.linear(qkv_.sub_rows(rows), hidden_.sub_rows(rows), linears_[0]);
                      ops.attention(outputs_[0].sub_rows(rows), qkv_.sub_rows(rows), attention_);
                      ops.linear(outputs_[1].sub_rows(rows), hidden_.sub_rows(rows), linears_[1]);
                      ops.linear(outputs_[2].sub_rows(rows), hidden_.sub_rows(rows), linears_[2]);
                      ops.linear(outputs_[3].sub_rows(rows), wide_.sub_rows(rows), linears_[3]);
                    });
    }
    std::array<Slice, 4> slices;
    for (size_t i = 0; i < slices.size(); ++i) {
      slices[i] = {columns_[i], std::vector<uint16_t>(kRows * outputs_[i].stride)};
      backend_->download(slices[i].elements.data(), outputs_[i].data, kRows * outputs_[i].stride_bytes());
      backend_->fill_random(outputs_[i], 0, 0, 0, 1);  // so that the next run must write it again
    }
    return slices;
  }

 private:
  MatrixView random(DType type, int rows, int columns) {
    const MatrixView matrix{backend_->allocate(int64_t{rows} * columns * size_of(type)), type, rows, columns, columns};
    backend_->fill_random(matrix, columns, 0, 0, 1);
    return matrix;
  }

  ShardLayout layout_;
  Recorder recorder_;
  std::unique_ptr<Backend> backend_;
  std::array<Linear, 4> linears_;
  MatrixView hidden_;
  MatrixView wide_;
  MatrixView qkv_;
  Attention attention_;
  std::array<Range, 4> columns_;
  std::array<MatrixView, 4> outputs_;
};

void expect_parts_of(const std::array<Slice, 4>& wholes, const std::array<Slice, 4>& parts) {
  for (size_t i = 0; i < parts.size(); ++i) {
    const size_t width = parts[i].columns.size();
    for (size_t row = 0; row < kRows; ++row) {
      const uint16_t* expected = &wholes[i].elements[row * wholes[i].columns.size() + parts[i].columns.begin];
      ASSERT_EQ(std::memcmp(expected, &parts[i].elements[row * width], 2 * width), 0)
          << "operation " << i << ", row " << row;
    }
  }
}

class FullSize : public testing::TestWithParam<std::pair<const char*, DType>> {};
INSTANTIATE_TEST_SUITE_P(
    Each, FullSize,
    testing::Values(std::pair(test::kLlama1B, DType::BFloat16), std::pair(test::kLlama7B, DType::Float16),
                    std::pair(test::kLlama8B, DType::BFloat16), std::pair(test::kLlama70B, DType::BFloat16),
                    std::pair(test::kMistral7B, DType::Float16), std::pair(test::kQwen32B, DType::BFloat16),
                    std::pair(test::kGptJ6B, DType::Float16), std::pair(test::kGptNeo3B, DType::Float16)));

void expect_same_bits(const char* shape, DType type, Quantisation quantisation, int most_ranks) {
  const ModelConfig config = parse_model_config(shape);
  const std::array<Slice, 4> wholes = LayerPart(config, type, quantisation, 1, 0).run({});
  for (int ranks = 1; ranks <= most_ranks; ++ranks) {
    // The first slice is the widest, and the last is among the narrowest.
    for (int tp_rank = 0; tp_rank < ranks; tp_rank += std::max(1, ranks - 1)) {
      SCOPED_TRACE(fmt::format("rank {} of {}", tp_rank, ranks));
      LayerPart part(config, type, quantisation, ranks, tp_rank);
      expect_parts_of(wholes, part.run({}));
      expect_parts_of(wholes, part.run({1, 2, 8, 9, 16, 17, 32, 33, 64, 100, 129, 1, 300, 513, 1}));
    }
  }
}

TEST_P(FullSize, ALayerHasTheSameBitsInAnyBatchAndSlice) {
  if (test::on_cpu()) GTEST_SKIP() << "Needs LOCKSTEP_TEST_DEVICE=cuda.";
  expect_same_bits(GetParam().first, GetParam().second, Quantisation::None, 10);
}

TEST_P(FullSize, SoHasALayerOfQuantisedWeights) {
  if (test::on_cpu()) GTEST_SKIP() << "Needs LOCKSTEP_TEST_DEVICE=cuda.";
  for (const Quantisation quantisation : {Quantisation::Int8, Quantisation::Fp8, Quantisation::Int4}) {
    SCOPED_TRACE(to_string(quantisation));
    expect_same_bits(GetParam().first, GetParam().second, quantisation, 3);
  }
}

}  // namespace
}  // namespace lockstep
