#include "engine/inference/model/workspace.h"

#include <algorithm>

#include "engine/inference/model/tensor_table.h"

namespace lockstep {
namespace {

class Carver {
 public:
  Carver(void* memory, const Shard& shard) : memory_(static_cast<std::byte*>(memory)), shard_(shard) {}

  int64_t used_bytes() const { return used_bytes_; }

  void* take(int64_t bytes) {
    void* start = memory_ != nullptr ? memory_ + used_bytes_ : nullptr;
    used_bytes_ += round_up(bytes, kBufferAlignment);
    return start;
  }

  MatrixView matrix(DType type, int rows, int columns) {
    const int64_t stride = round_up(columns, kTile);
    return {take(rows * stride * size_of(type)), type, rows, columns, stride};
  }

  /// For an activation that is only added or selected, and so needs no place as a whole.
  template <typename SliceOf>
  SplitBuffer slots(DType type, int rows, SliceOf slice_of) {
    SplitBuffer buffer{.layout = {.type = type}, .tp_rank = shard_.tp_rank};
    for (const ShardRanges& tp_rank : shard_.ranges) buffer.layout.slices.push_back(slice_of(tp_rank));
    buffer.slots = take(buffer.layout.bytes(rows));
    return buffer;
  }

  template <typename SliceOf>
  SplitBuffer slots_and_whole(DType type, int rows, SliceOf slice_of) {
    SplitBuffer buffer = slots(type, rows, slice_of);
    if (buffer.layout.ranks() > 1) buffer.whole = matrix(type, rows, buffer.layout.columns());
    return buffer;
  }

 private:
  std::byte* memory_;
  const Shard& shard_;
  int64_t used_bytes_ = 0;
};

int qkv_columns(const ModelConfig& config, const ShardRanges& own) {
  return (own.query_heads.size() + 2 * own.kv_heads.size()) * config.head_size;
}

}  // namespace

Workspace::Workspace(const ModelConfig& config, const Shard& shard, const Capacity& capacity, void* memory) {
  Carver carver(memory, shard);
  const int rows = capacity.step_tokens;
  const DType type = capacity.type;
  hidden = carver.matrix(DType::Float32, rows, config.hidden_size);
  normed = carver.matrix(type, rows, config.hidden_size);
  qkv = carver.matrix(DType::Float32, rows, qkv_columns(config, shard.own()));
  heads =
      carver.slots_and_whole(type, rows, [&](const ShardRanges& s) { return s.query_heads.scaled(config.head_size); });
  mlp = carver.slots_and_whole(type, rows, [](const ShardRanges& s) { return s.mlp; });
  update = carver.slots(type, rows, [](const ShardRanges& s) { return s.hidden; });
  if (config.rope) rope = carver.matrix(DType::Float32, capacity.context, config.rope->size);
  if (config.narrow_embedding) narrow = carver.matrix(type, rows, *config.narrow_embedding);
  if (shard.starts_model()) {
    embedding = carver.slots(type, rows, [&](const ShardRanges&) { return Range{0, config.hidden_size}; });
  }
  if (shard.ends_model(config)) {
    last_rows = carver.matrix(type, capacity.sequences, config.hidden_size);
    logits =
        carver.slots_and_whole(DType::Float32, capacity.sequences, [](const ShardRanges& s) { return s.vocabulary; });
  }
  if (shard.layers.size() < config.layers) transfer = carver.take(rows * transfer_row_bytes(config.hidden_size));
  bytes = carver.used_bytes();
}

int64_t layer_cache_bytes(const ModelConfig& config, const Shard& shard, const Capacity& capacity) {
  return capacity.pages() * page_bytes(shard.own().kv_heads.size(), config.head_size, capacity.type);
}

WorkLimits work_limits(const ModelConfig& config, const Shard& shard, const Capacity& capacity) {
  const ShardRanges& own = shard.own();
  const auto padded = [](int outputs) { return int64_t{round_up(outputs, kTile)}; };
  const int64_t widest =
      std::max({padded(qkv_columns(config, own)), padded(own.hidden.size()),
                config.narrow_embedding ? padded(std::max(config.hidden_size, *config.narrow_embedding)) : 0,
                padded(own.mlp.size()) * (config.has(Module::Gate) ? 2 : 1)});
  const int64_t head = shard.ends_model(config) ? capacity.sequences * padded(own.vocabulary.size()) : 0;
  return {.type = capacity.type,
          .rows = capacity.step_tokens,
          .sequences = capacity.sequences,
          .context = capacity.context,
          .query_heads = own.query_heads.size(),
          .head_size = config.head_size,
          .vocabulary = config.vocabulary,
          .gemm_elements = std::max(capacity.step_tokens * widest, head),
          .int8_weights = shard.int8_weights,
          .gemm_inputs = std::max(
              {config.hidden_size, config.embedding_size(), config.query_heads * config.head_size, config.mlp_size})};
}

}  // namespace lockstep
