// Made-up layers, which differ more than those of any family.

#include <memory>
#include <numeric>
#include <vector>

#include <gmock/gmock.h>

#include "engine/inference/model/decoder.h"
#include "engine/os/files.h"
#include "tests/support/device.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

constexpr Capacity kSmallJob{DType::BFloat16, 32, 32, 1, 8};

/// Between two of Llama's layers: one with other heads and a wider MLP, and one that is an MLP alone.
ModelConfig unlike_layers() {
  ModelConfig config = parse_model_config(read_file(test::fixture("llama/config.json")));
  const LayerSpec usual = config.layers[0];
  LayerSpec wide = usual;
  auto& attention = std::get<AttentionSpec>(wide[0].kind);
  attention.head_size = 32;
  attention.rope = RopeConfig{.theta = 500, .size = 16};
  std::get<MlpSpec>(wide[1].kind).width = 300;
  config.layers = {};
  for (const LayerSpec& layer : {usual, wide, {usual[1]}, usual}) config.layers.push_back(layer);
  return config;
}

/// Of the logits after eight tokens, which are read `step_tokens` at a time.
uint64_t digest_with(int offloaded_layers, int step_tokens) {
  const ModelConfig config = unlike_layers();
  const ShardLayout layout(config, {.layers = {0, 4}, .offloaded_layers = offloaded_layers}, kSmallJob);
  Recorder recorder;
  const auto backend = test::make_test_backend({.limits = layout.work_limits()}, recorder);
  const Decoder decoder(layout, Weights(layout, nullptr, *backend, [](int64_t) {}), *backend);
  for (Batch batch; batch.step * step_tokens < 8; ++batch.step) {
    const int first = static_cast<int>(batch.step) * step_tokens;
    batch.chunks = {{first, std::vector<TokenId>(step_tokens), {0}}};
    std::iota(batch.chunks[0].tokens.begin(), batch.chunks[0].tokens.end(), first);
    recorder.announce(decoder.collectives(batch, 1));
    backend->run(batch, [&](Operations& ops, Communicator& comm) { decoder.forward(batch, ops, comm); });
    EXPECT_TRUE(recorder.conclude_step());
  }
  const LogitSummary summary = backend->logit_summaries().at(0);
  EXPECT_TRUE(summary.finite);
  return summary.digest;
}

TEST(UnlikeLayers, HaveTheSameBitsInAnyStepsAndOffloaded) {
  const uint64_t digest = digest_with(0, 8);
  EXPECT_EQ(digest_with(0, 2), digest);
  for (const int offloaded_layers : {1, 3, 4}) EXPECT_EQ(digest_with(offloaded_layers, 4), digest);
}

TEST(UnlikeLayers, AreCountedEachAtItsOwnSize) {
  const ModelConfig config = unlike_layers();
  EXPECT_EQ(config.layers.variants().size(), 3);
  const ShardLayout whole(config, kSmallJob);
  int64_t table_bytes = 0;
  for (const LocalTensor& tensor : whole.tensors()) table_bytes += tensor.is_tied ? 0 : tensor.bytes();
  EXPECT_EQ(whole.weight_bytes().on_device(), table_bytes);
  EXPECT_EQ(whole.gather_traffic().count, 1 + 4 + 4 + 2 + 4 + 1);
  EXPECT_EQ(ShardLayout(config, {.layers = {2, 3}}, kSmallJob).cache_bytes(), 0);
}

TEST(UnlikeLayers, ASendHasTheNumberOfItsReceive) {
  const ModelConfig config = unlike_layers();
  const Batch batch{.step = 3, .chunks = {{0, {1}, {0}}}};
  const auto records_of = [&](int stage, Range layers) {
    const ShardLayout layout(config, {.layers = layers, .stage = stage}, kSmallJob);
    Recorder recorder;
    const auto backend = test::make_test_backend({.limits = layout.work_limits()}, recorder);
    return Decoder(layout, Weights(layout, nullptr, *backend, [](int64_t) {}), *backend).collectives(batch, 2);
  };
  const std::vector<Record> first = records_of(0, {0, 3});
  const std::vector<Record> second = records_of(1, {3, 4});
  EXPECT_EQ(first.front().collective, 3 * 17);
  EXPECT_EQ(first.back().collective, second.front().collective);
  EXPECT_EQ(second.back().collective, (4 * 17) - 1);
}

}  // namespace
}  // namespace lockstep
