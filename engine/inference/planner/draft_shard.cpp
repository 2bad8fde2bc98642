#include "engine/inference/planner/draft_shard.h"

#include <algorithm>

#include "engine/inference/planner/sizes.h"

namespace lockstep {
namespace {

constexpr int kDraftStepTokens = 512;
constexpr int kLeastRingRows = 2048;

/// Only a few sequences draft at a time, so it needs less of everything but the context.
Capacity draft_capacity(const ModelConfig& drafter, Capacity sizes) {
  sizes.context = std::min(sizes.context, drafter.max_positions);
  sizes.kv_tokens = std::min(sizes.kv_tokens, std::max(sizes.context, kLatencyTokens));
  sizes.step_tokens = std::min({sizes.step_tokens, sizes.context, kDraftStepTokens});
  sizes.sequences = std::min({sizes.sequences, sizes.step_tokens, kMostDraftRows});
  return sizes;
}

}  // namespace

ShardLayout draft_layout(const ModelConfig& drafter, const ShardLayout& leader) {
  Shard shard{.layers = {0, drafter.layers.size()}, .quantisation = leader.shard().quantisation};
  if (drafter.embedding.for_draft) {
    // A guess needs no more than 8 bits, and the layer is read once for each.
    if (shard.quantisation == Quantisation::None && leader.capacity().type != DType::Float32) {
      shard.quantisation = Quantisation::Int8;
    }
    shard.borrows_head = leader.shard().fractions.size() == 1;
    shard.borrows_embedding = shard.borrows_head && (leader.starts_model() || drafter.head.tied);
  } else if (drafter.is_quantised) {
    shard.quantisation = Quantisation::None;
  }
  return {drafter, shard, draft_capacity(drafter, leader.capacity())};
}

BufferSpec hidden_state_ring(const ModelConfig& drafter, const ShardLayout& leader) {
  const int rows = drafter.embedding.for_draft ? std::max(2 * leader.capacity().step_tokens, kLeastRingRows) : 0;
  return {"ring", leader.capacity().type, rows, drafter.hidden_size};
}

}  // namespace lockstep
