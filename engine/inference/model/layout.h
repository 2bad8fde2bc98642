#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/inference/model/config.h"

namespace lockstep {

/// Where the bytes of a rank's tensors lie.
struct WeightBytes {
  int64_t resident = 0;
  int64_t slot = 0;  ///< Of each place on the device through which offloaded layers pass.
  int slots = 0;
  int64_t host = 0;

  int64_t on_device() const { return resident + slots * slot; }
};

/// What one layer takes on a rank.
struct LayerBytes {
  int64_t matrices = 0;  ///< What offloading moves: a layer's experts, or else all its matrices.
  int64_t vectors = 0;   ///< All other weights.
  int64_t cache = 0;
  bool has_experts = false;

  /// On the device, if it is offloaded. Experts are read where they lie.
  int64_t slot() const { return has_experts ? 0 : matrices; }
  int64_t weights() const { return matrices + vectors; }
  int64_t never_offloaded() const { return vectors + cache; }
  int64_t total() const { return weights() + cache; }
};

/// The gathers of one token within a stage.
struct GatherTraffic {
  int count = 0;
  int64_t slot_bytes = 0;  ///< What one rank contributes to all of them.
};

/// The blocks of one rank, with all that they need. The planner counts bytes from it, and the rank allocates from it.
/// It refers to `config`, which must outlive it.
class ShardLayout {
 public:
  struct PlacedBlock {
    const BlockLayout* layout = nullptr;
    std::optional<int> layer;
  };

  ShardLayout(const ModelConfig& config, Shard shard, const Capacity& capacity);

  /// The whole model on one rank.
  explicit ShardLayout(const ModelConfig& config, const Capacity& capacity = {},
                       Quantisation quantisation = Quantisation::None);

  // Blocks' layouts refer to its members.
  ShardLayout(const ShardLayout&) = delete;
  ShardLayout& operator=(const ShardLayout&) = delete;

  const ModelConfig& config() const { return config_; }
  const Shard& shard() const { return shard_; }
  const Capacity& capacity() const { return capacity_; }
  bool starts_model() const { return shard_.layers.begin == 0; }
  bool ends_model() const { return shard_.layers.end == config_.layers.size(); }

  /// In the order of the forward pass.
  std::vector<PlacedBlock> blocks() const;

  /// Those of blocks() that differ.
  std::vector<const BlockLayout*> distinct_blocks() const;

  /// Loading, validation and the memory plan all follow this one table.
  std::vector<LocalTensor> tensors() const;

  WeightBytes weight_bytes() const;
  int64_t cache_bytes() const;
  int64_t decode_bytes() const;
  StepReads step_reads() const;
  RowWork row_work() const;
  GatherTraffic gather_traffic() const;
  WorkLimits work_limits() const;

  bool passes(SiteKind site) const;

  /// Of the whole model.
  CacheShape cache_shape() const;

  /// The weights outside the layers.
  int64_t end_bytes() const;

  /// Of any layer of the model.
  const LayerBytes& layer_bytes(int layer) const { return layer_at(layer).bytes; }

  /// Each figure is the largest among the shard's layers. It has experts only if they all do.
  LayerBytes largest_layer() const;

  /// Of any layers of the model.
  int collectives_in(Range layers) const;

  /// As many as the flight recorder can follow in one stage.
  int max_stage_layers() const;

  /// Fractions whose whole is a multiple of this cut the blocks as finely as they can be cut.
  int split_grain() const;

 private:
  /// A variant of layer.
  struct Layer {
    std::vector<BlockLayout> blocks;
    int count = 0;  ///< In this shard.
    int collectives = 0;
    LayerBytes bytes;

    bool may_offload(const TensorSpec& tensor) const {
      return !tensor.is_vector() && tensor.is_stack() == bytes.has_experts;
    }
  };

  Layer lay_out_layer(const LayerSpec& layer) const;
  const Layer& layer_at(int layer) const { return layers_[config_.layers.variant_of(layer)]; }

  /// Calls `visit(block, times)` for each of distinct_blocks().
  template <typename Visit>
  void for_each_block(Visit visit) const;

  const ModelConfig& config_;
  Shard shard_;
  Capacity capacity_;
  std::optional<BlockLayout> embedding_;
  std::vector<Layer> layers_;  ///< By LayerList::variant_of().
  std::optional<BlockLayout> head_;
};

}  // namespace lockstep
