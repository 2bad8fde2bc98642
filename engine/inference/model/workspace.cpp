#include "engine/inference/model/workspace.h"

#include <algorithm>

namespace lockstep {
namespace {

template <typename Memory>
const Memory* find_memory(const std::vector<std::pair<BufferSpec, Memory>>& all, const BufferSpec& spec) {
  const auto found = std::ranges::find(all, spec, &std::pair<BufferSpec, Memory>::first);
  return found == all.end() ? nullptr : &found->second;
}

}  // namespace

Workspace::Workspace(const ShardLayout& layout, void* memory) : memory_(static_cast<std::byte*>(memory)) {
  const int rows = layout.capacity().step_tokens;
  const int hidden_size = layout.config().hidden_size;
  hidden_ = take({"hidden", DType::Float32, rows, hidden_size});
  input_ = take({"input", layout.capacity().type, rows, hidden_size});
  if (layout.ends_model()) {
    last_hidden_ = take({"last_hidden", DType::Float32, layout.capacity().sequences, hidden_size});
    last_input_ = take({"last_input", layout.capacity().type, layout.capacity().sequences, hidden_size});
  }
  if (!layout.starts_model() || !layout.ends_model()) stage_transfer_ = take(rows * transfer_row_bytes(hidden_size));

  int64_t scratch_bytes = 0;
  for (const BlockLayout* block : layout.distinct_blocks()) {
    scratch_bytes = std::max(scratch_bytes, block->linear_scratch_bytes);
    for (const BufferSpec& spec : block->buffers) {
      if (find_memory(buffers_, spec) == nullptr) buffers_.emplace_back(spec, take(spec));
    }
    for (const CollectiveSpec& spec : block->collectives) {
      if (find_memory(collectives_, spec.buffer) == nullptr) add(spec, layout.shard().tp_rank);
    }
  }
  linear_scratch_ = take(scratch_bytes);
}

void* Workspace::take(int64_t bytes) {
  void* start = memory_ != nullptr ? memory_ + bytes_ : nullptr;
  bytes_ += round_up(bytes, kBufferAlignment);
  return start;
}

MatrixView Workspace::take(const BufferSpec& spec) { return spec.view(take(spec.bytes())); }

void Workspace::add(const CollectiveSpec& spec, int tp_rank) {
  Collective collective{.layout = spec.gather_layout(), .tp_rank = tp_rank};
  collective.slots = take(collective.layout.bytes(spec.buffer.rows));
  if (spec.is_kept && collective.layout.ranks() > 1) collective.whole = take(spec.buffer);
  collectives_.emplace_back(spec.buffer, std::move(collective));
}

MatrixView Workspace::buffer(const BufferSpec& spec) const { return *find_memory(buffers_, spec); }

Collective Workspace::collective(const CollectiveSpec& spec, int layer) const {
  Collective collective = *find_memory(collectives_, spec.buffer);
  collective.site = {spec.site, layer};
  collective.kind = spec.kind;
  return collective;
}

void Workspace::upload_constants(Backend& backend) const {
  for (const auto& [spec, view] : buffers_) {
    if (!spec.rope) continue;
    const std::vector<float> table = rope_table(*spec.rope, view.rows, view.stride);
    backend.upload(view.data, table.data(), view.rows * view.stride_bytes());
  }
}

}  // namespace lockstep
