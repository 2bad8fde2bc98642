// One layer of each newer kind at a public model's size, through the decoder itself, in any batch and any slice. It is
// too slow for a CPU.

#include <algorithm>
#include <map>
#include <numeric>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "engine/inference/model/decoder.h"
#include "engine/inference/model/description.h"
#include "tests/support/device.h"
#include "tests/support/model_shapes.h"

namespace lockstep {
namespace {

constexpr int kLayerRows = 2048;

/// What a rank has contributed to one site, for all rows.
struct Contribution {
  Range columns;
  std::vector<uint16_t> elements;
};

using Contributions = std::map<SiteKind, Contribution>;

/// Stands in for the other ranks. It notes this rank's slices, and answers with made-up rows that are the same on any
/// split, so that no site depends on the ones before it.
class FixedPeers final : public Communicator {
 public:
  FixedPeers(Backend& backend, const ShardLayout& layout)
      : backend_(backend), hidden_(random(DType::Float32, kLayerRows, layout.config().hidden_size)) {
    for (const BlockLayout* block : layout.distinct_blocks()) {
      for (const CollectiveSpec& spec : block->collectives) {
        if (spec.is_kept) wholes_[spec.site] = random(spec.buffer.type, spec.buffer.rows, spec.buffer.columns);
      }
    }
  }

  void begin_step(Operations& ops, Range rows) {
    ops_ = &ops;
    rows_ = rows;
  }

  Contributions take() { return std::exchange(contributions_, {}); }

  MatrixView gather(const Gather& slices, Site site, MatrixView /*whole*/) override {
    note(slices, site);
    return wholes_.at(site.kind).sub_rows(rows_.scaled(slices.layout->token_rows));
  }

  MatrixView gather_to_first(const Gather& slices, Site site, MatrixView whole) override {
    return gather(slices, site, whole);
  }

  void gather_and_add(const Gather& update, Site site, const Residual& residual) override {
    note(update, site);
    if (residual.norm != nullptr) ops_->normalize(residual.normed, residual.hidden, *residual.norm);
  }

  void gather_and_select(const Gather& /*candidates*/, Site /*site*/, std::span<const Range> /*vocabularies*/,
                         MatrixView /*hidden*/) override {
    FAIL() << "The layer is not in the first stage.";
  }

  void send(MatrixView /*hidden*/, Site /*site*/, void* /*staging*/) override {}
  void receive(MatrixView hidden, Site /*site*/, void* /*staging*/) override {
    ops_->copy(hidden, hidden_.sub_rows(rows_));
  }

 private:
  MatrixView random(DType type, int rows, int columns) {
    const BufferSpec spec{.type = type, .rows = rows, .columns = columns};
    const MatrixView matrix = spec.view(backend_.allocate(spec.bytes()));
    backend_.fill_random(matrix, columns, 0, 0, 1);
    return matrix;
  }

  void note(const Gather& slices, Site site) {
    const MatrixView slot = slices.own_slot();
    std::vector<uint16_t> padded(slot.rows * slot.stride);
    backend_.download(padded.data(), slot.data, slot.rows * slot.stride_bytes());
    backend_.fill_random(slot, 0, 0, 0, 1);  // so that the next step must write it again
    Contribution& own = contributions_[site.kind];
    own.columns = slices.layout->slices[slices.tp_rank];
    for (int row = 0; row < slot.rows; ++row)
      std::copy_n(&padded[row * slot.stride], slot.columns, std::back_inserter(own.elements));
  }

  Backend& backend_;
  MatrixView hidden_;
  std::map<SiteKind, MatrixView> wholes_;
  Operations* ops_ = nullptr;
  Range rows_;
  Contributions contributions_;
};

struct LayerCase {
  const char* shape;
  int layer;
  Quantisation quantisation = Quantisation::None;
  DType type = DType::BFloat16;
};

class OneLayer {
 public:
  OneLayer(const ModelConfig& config, const LayerCase& of, int ranks, int tp_rank)
      : layout_(config,
                {.layers = {of.layer, of.layer + 1},
                 .stage = 1,
                 .tp_rank = tp_rank,
                 .fractions = split_evenly(ranks),
                 .quantisation = of.quantisation},
                {of.type, kLayerRows, kLayerRows, 1, kLayerRows}),
        backend_(test::make_test_backend({.limits = layout_.work_limits()}, recorder_)),
        decoder_(layout_, Weights(layout_, nullptr, *backend_, [](int64_t) {}), *backend_),
        peers_(*backend_, layout_) {}

  /// Computes the rows in steps of these sizes, and then in one step of the rest.
  Contributions run(std::vector<int> steps) {
    steps.push_back(kLayerRows - std::accumulate(steps.begin(), steps.end(), 0));
    std::vector<int32_t> pages(layout_.capacity().pages());
    std::iota(pages.begin(), pages.end(), 0);
    Range rows;
    for (const int count : steps) {
      rows = {rows.end, rows.end + count};
      const Batch batch{.chunks = {{rows.begin,
                                    std::vector<TokenId>(count),
                                    pages,
                                    pages,
                                    rows.begin > 0 ? 0 : kZeroState,
                                    {{rows.end, 0}}}}};
      backend_->run(batch, [&](Operations& ops, Communicator& /*comm*/) {
        peers_.begin_step(ops, rows);
        decoder_.forward(batch, ops, peers_);
      });
    }
    return peers_.take();
  }

 private:
  ShardLayout layout_;
  Recorder recorder_;
  std::unique_ptr<Backend> backend_;
  Decoder decoder_;
  FixedPeers peers_;
};

void expect_parts_of(const Contributions& wholes, const Contributions& parts) {
  ASSERT_GE(parts.size(), 4);
  for (const auto& [site, part] : parts) {
    const Contribution& whole = wholes.at(site);
    const size_t width = part.columns.size();
    const size_t rows = whole.elements.size() / whole.columns.size();
    ASSERT_EQ(part.elements.size(), rows * width);
    for (size_t row = 0; row < rows; ++row) {
      const auto expected = std::span(whole.elements).subspan(row * whole.columns.size() + part.columns.begin, width);
      ASSERT_TRUE(std::ranges::equal(expected, std::span(part.elements).subspan(row * width, width)))
          << to_string(Site{site}) << ", row " << row;
    }
  }
}

using FullSizeBlocks = testing::TestWithParam<LayerCase>;
INSTANTIATE_TEST_SUITE_P(Each, FullSizeBlocks,
                         testing::Values(LayerCase{test::kQwen3Moe30B, 1},
                                         LayerCase{test::kQwen3Moe30B, 1, Quantisation::Int4, DType::Float16},
                                         LayerCase{test::kQwen35Dense27B, 1},
                                         LayerCase{test::kQwen35Dense27B, 3, Quantisation::Int4},
                                         LayerCase{test::kQwen35Moe35B, 1}, LayerCase{test::kGemma4Dense31B, 1},
                                         LayerCase{test::kGemma4Dense31B, 5},
                                         LayerCase{test::kGemma4Moe26B, 5, Quantisation::Int8},
                                         LayerCase{test::kGptOss20B, 2}));

TEST_P(FullSizeBlocks, HaveTheSameBitsInAnyBatchAndSlice) {
  if (test::on_cpu()) GTEST_SKIP() << "Needs LOCKSTEP_TEST_DEVICE=cuda.";
  const ModelConfig config = config_of(describe_config(GetParam().shape));
  const Contributions wholes = OneLayer(config, GetParam(), 1, 0).run({});
  for (const auto& [ranks, tp_rank] : {std::pair(1, 0), {3, 0}, {3, 1}, {10, 9}}) {
    SCOPED_TRACE(fmt::format("rank {} of {}", tp_rank, ranks));
    OneLayer part(config, GetParam(), ranks, tp_rank);
    expect_parts_of(wholes, part.run({}));
    expect_parts_of(wholes, part.run({1, 2, 8, 9, 16, 17, 32, 33, 64, 100, 129, 1, 300, 513, 1}));
  }
}

}  // namespace
}  // namespace lockstep
