#include "engine/inference/model/layout.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/diagnosis/recorder/recorder_layout.h"

namespace lockstep {
namespace {

Quantisation quantisation_of_end(const ModelConfig& config, const Shard& shard, bool is_borrowed) {
  // Beside layers of 4 bits, a head of 16 would be a fifth of what a step reads.
  if (shard.quantisation == Quantisation::Int4) return Quantisation::Int8;
  // Ends of its own are most of a draft layer.
  const bool is_drafters = config.embedding.for_draft && !is_borrowed;
  return is_drafters && shard.quantisation != Quantisation::None ? Quantisation::Int8 : Quantisation::None;
}

void borrow(BlockLayout& block, std::string_view role) {
  std::ranges::find(block.tensors, role, &TensorSpec::role)->is_tied = true;
}

}  // namespace

ShardLayout::ShardLayout(const ModelConfig& config, Shard shard, const Capacity& capacity)
    : config_(config), shard_(std::move(shard)), capacity_(capacity) {
  const auto at_end = [&](bool is_borrowed) {
    return BlockContext{shard_, capacity_, config.hidden_size, quantisation_of_end(config, shard_, is_borrowed)};
  };
  if (starts_model()) lay_out(config.embedding, at_end(shard_.borrows_embedding), embedding_.emplace());
  if (ends_model()) lay_out(config.head, config.embedding, at_end(shard_.borrows_head), head_.emplace());
  if (shard_.borrows_embedding) borrow(embedding_.value(), "tokens");
  if (shard_.borrows_head) borrow(head_.value(), "head");
  for (const LayerSpec& layer : config.layers.variants()) layers_.push_back(lay_out_layer(layer));
  for (int layer = shard_.layers.begin; layer < shard_.layers.end; ++layer) {
    ++layers_[config.layers.variant_of(layer)].count;
  }
}

ShardLayout::ShardLayout(const ModelConfig& config, const Capacity& capacity, Quantisation quantisation)
    : ShardLayout(config, {.layers = {0, config.layers.size()}, .quantisation = quantisation}, capacity) {}

ShardLayout::Layer ShardLayout::lay_out_layer(const LayerSpec& layer) const {
  Layer result;
  for (const auto& [kind, residual] : layer) {
    const BlockContext context{shard_, capacity_, config_.hidden_size, shard_.quantisation, residual.update_scale};
    BlockLayout& block = result.blocks.emplace_back();
    block.residual = residual;
    if (residual.norm) block.add_norm(kNormRole, *residual.norm, config_.hidden_size);
    if (residual.update_norm) block.add_norm(kUpdateNormRole, *residual.update_norm, config_.hidden_size);
    if (residual.scale) block.add_vector(kScaleRole, {{*residual.scale, 1, {0, 1}}});
    std::visit([&](const auto& spec) { lay_out(spec, context, block); }, kind);

    result.collectives += static_cast<int>(block.collectives.size());
    result.bytes.cache += block.cache_bytes;
    result.bytes.has_experts |= std::ranges::any_of(block.tensors, &TensorSpec::is_stack);
  }
  for (const BlockLayout& block : result.blocks) {
    for (const TensorSpec& tensor : block.tensors) {
      (result.may_offload(tensor) ? result.bytes.matrices : result.bytes.vectors) += tensor.bytes();
    }
  }
  return result;
}

template <typename Visit>
void ShardLayout::for_each_block(Visit visit) const {
  if (embedding_) visit(*embedding_, 1);
  for (const Layer& layer : layers_) {
    if (layer.count == 0) continue;
    for (const BlockLayout& block : layer.blocks) visit(block, layer.count);
  }
  if (head_) visit(*head_, 1);
}

std::vector<ShardLayout::PlacedBlock> ShardLayout::blocks() const {
  std::vector<PlacedBlock> placed;
  if (embedding_) placed.push_back({&*embedding_});
  for (int layer = shard_.layers.begin; layer < shard_.layers.end; ++layer) {
    for (const BlockLayout& block : layer_at(layer).blocks) placed.push_back({&block, layer});
  }
  if (head_) placed.push_back({&*head_});
  return placed;
}

std::vector<const BlockLayout*> ShardLayout::distinct_blocks() const {
  std::vector<const BlockLayout*> distinct;
  for_each_block([&](const BlockLayout& block, int /*times*/) { distinct.push_back(&block); });
  return distinct;
}

std::vector<LocalTensor> ShardLayout::tensors() const {
  std::vector<LocalTensor> table;
  for (int index = 0; const auto& [block, layer] : blocks()) {
    const std::string prefix = config_.prefix_of(layer);
    const bool offloads = layer && shard_.offloads(*layer);
    for (const TensorSpec& tensor : block->tensors) {
      // A rank whose slice is empty has nothing to offload.
      table.push_back(
          {tensor, index, layer, prefix, offloads && layer_at(*layer).may_offload(tensor) && tensor.outputs() > 0});
      const auto fed = std::ranges::find(block->collectives, tensor.role, &CollectiveSpec::source);
      if (fed != block->collectives.end()) table.back().feeds = Site{fed->site, layer.value_or(0)};
    }
    ++index;
  }
  return table;
}

int64_t ShardLayout::end_bytes() const {
  int64_t bytes = 0;
  for (const std::optional<BlockLayout>* end : {&embedding_, &head_}) {
    if (!end->has_value()) continue;
    for (const TensorSpec& tensor : (*end)->tensors) bytes += tensor.is_tied ? 0 : tensor.bytes();
  }
  return bytes;
}

WeightBytes ShardLayout::weight_bytes() const {
  WeightBytes bytes{.resident = end_bytes()};
  for (int layer = shard_.layers.begin; layer < shard_.layers.end; ++layer) {
    const LayerBytes& own = layer_at(layer).bytes;
    const int64_t offloaded = shard_.offloads(layer) ? own.matrices : 0;
    bytes.resident += own.weights() - offloaded;
    bytes.host += offloaded;
    if (offloaded == 0 || own.has_experts) continue;
    bytes.slot = std::max(bytes.slot, offloaded);
    bytes.slots = std::min(bytes.slots + 1, kFetchSlots);
  }
  return bytes;
}

int64_t ShardLayout::cache_bytes() const {
  int64_t bytes = 0;
  for_each_block([&](const BlockLayout& block, int times) { bytes += times * block.cache_bytes; });
  return bytes;
}

int64_t ShardLayout::decode_bytes() const {
  int64_t bytes = 0;
  for_each_block([&](const BlockLayout& block, int times) { bytes += times * block.decode_bytes; });
  return bytes;
}

StepReads ShardLayout::step_reads() const {
  StepReads all;
  for_each_block([&](const BlockLayout& block, int times) {
    all.expert_bytes += times * block.reads.expert_bytes;
    all.expert_share = std::max(all.expert_share, block.reads.expert_share);
    all.token_bytes += times * block.reads.token_bytes;
    all.window_token_bytes += times * block.reads.window_token_bytes;
    all.window = std::max(all.window, block.window);
    all.state_bytes += times * block.reads.state_bytes;
  });
  for (int layer = shard_.layers.begin; layer < shard_.layers.end; ++layer) {
    if (!shard_.offloads(layer)) continue;
    all.fetched_bytes += layer_bytes(layer).matrices;
    for (const BlockLayout& block : layer_at(layer).blocks) {
      all.fetched_bytes -= std::llround(static_cast<double>(block.reads.expert_bytes) * (1 - block.reads.expert_share));
    }
  }
  return all;
}

RowWork ShardLayout::row_work() const {
  RowWork all{.head_bytes = head_ ? head_->decode_bytes : 0};
  for_each_block([&](const BlockLayout& block, int times) {
    all.sites += times * static_cast<int>(block.collectives.size());
    if (embedding_ && &block == &*embedding_) return;  // Its rows are looked up.
    for (const TensorSpec& tensor : block.tensors) {
      const double share = tensor.is_stack() ? block.reads.expert_share : 1;
      const int64_t products = times * std::llround(share * tensor.inputs * tensor.outputs());
      (head_ && &block == &*head_ ? all.head_products : all.layer_products) += products;
      if (tensor.format) all.quantised_products += products;
      const double narrowness = (double{DeviceRates::kInputs} / std::max(tensor.inputs, 1) - 1) /
                                (double{DeviceRates::kInputs} / DeviceRates::kFewInputs - 1);
      all.narrow_products += std::llround(std::clamp(narrowness, 0.0, 1.0) * static_cast<double>(products));
    }
  });
  return all;
}

CacheShape ShardLayout::cache_shape() const {
  CacheShape shape{.pages = capacity_.pages(), .states = config_.is_recurrent() ? capacity_.states() : 0};
  if (const int pages = capacity_.window_pages(config_.window()); pages < shape.pages) {
    shape.window = config_.window();
    shape.window_pages = pages;
  }
  return shape;
}

bool ShardLayout::passes(SiteKind site) const {
  return std::ranges::any_of(distinct_blocks(), [&](const BlockLayout* block) {
    return std::ranges::count(block->collectives, site, &CollectiveSpec::site) > 0;
  });
}

GatherTraffic ShardLayout::gather_traffic() const {
  GatherTraffic traffic;
  for_each_block([&](const BlockLayout& block, int times) {
    for (const CollectiveSpec& collective : block.collectives) {
      traffic.count += times;
      traffic.slot_bytes += times * collective.gather_layout().slot_bytes(collective.token_rows);
    }
  });
  return traffic;
}

WorkLimits ShardLayout::work_limits() const {
  WorkLimits limits{.type = capacity_.type,
                    .rows = capacity_.step_tokens,
                    .sequences = capacity_.sequences,
                    .context = capacity_.context,
                    .vocabulary = config_.vocabulary(),
                    .stage_bytes = capacity_.step_tokens * transfer_row_bytes(config_.hidden_size)};
  for_each_block([&](const BlockLayout& block, int /*times*/) { limits.include(block.work); });
  return limits;
}

LayerBytes ShardLayout::largest_layer() const {
  LayerBytes largest{.has_experts = true};
  for (const Layer& layer : layers_) {
    if (layer.count == 0) continue;
    largest = {std::max(largest.matrices, layer.bytes.matrices), std::max(largest.vectors, layer.bytes.vectors),
               std::max(largest.cache, layer.bytes.cache), largest.has_experts && layer.bytes.has_experts};
  }
  return largest;
}

int ShardLayout::collectives_in(Range layers) const {
  int count = 0;
  for (int layer = layers.begin; layer < layers.end; ++layer) count += layer_at(layer).collectives;
  return count;
}

int ShardLayout::max_stage_layers() const {
  constexpr int kAtEnds = 2;
  return (kRecorderCapacity / 2 - kAtEnds) / std::ranges::max_element(layers_, {}, &Layer::collectives)->collectives;
}

int ShardLayout::split_grain() const {
  int grain = 1;
  for_each_block([&](const BlockLayout& block, int /*times*/) { grain = std::max(grain, block.indivisible_parts); });
  return grain;
}

}  // namespace lockstep
