#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/inference/model/blocks/block.h"
#include "engine/inference/model/weights/weights.h"
#include "engine/inference/model/workspace.h"

namespace lockstep {

/// The tokens whose final states a step computes. Those that get no logits otherwise skip the last layer's MLP.
enum class FinalStates : uint8_t { All, OfLogits };

/// One rank's part of the forward pass, for every family and both back ends. It runs the blocks in order, and applies
/// the norms between them.
class Decoder {
 public:
  /// Allocates the workspace and the cache. `weights` are those of the same layout.
  Decoder(const ShardLayout& layout, const Weights& weights, Backend& backend);

  /// The collectives that forward() will make for this batch, in order, for Recorder::announce.
  std::vector<Record> collectives(const Batch& batch, int stages, FinalStates states = FinalStates::OfLogits) const;

  void forward(const Batch& batch, Operations& ops, Communicator& comm,
               FinalStates states = FinalStates::OfLogits) const;

  /// The same without the head, for a whole model's batch that has no bucket.
  void fill_cache(const Batch& batch, Operations& ops, Communicator& comm) const;

  /// On the last stage, after a step for FinalStates::All: each token's row of the residual stream, as the head reads
  /// it.
  MatrixView final_states() const { return work_.input(); }

  /// One that a block has declared.
  MatrixView buffer(const BufferSpec& spec) const { return work_.buffer(spec); }

  /// On the last stage, after a step: the logits that follow each chunk, in the back end's memory.
  MatrixView logits(const Batch& batch) const;

 private:
  struct Entry {
    std::unique_ptr<Block> block;
    std::optional<int> layer;
    std::optional<Norm> pre_norm;
    std::optional<Norm> post_norm;
    std::optional<Norm> update_norm;
    MatrixView scale;
    std::vector<Collective> collectives;
    std::optional<Norm> fused_norm;  ///< The kernel that adds the block's update also applies this.
    bool needs_input = false;        ///< The block before it does not leave its Step::input.
  };

  void connect(Entry& entry, NormPlacement placement);
  void run(std::span<const Entry> entries, const Batch& batch, Operations& ops, Communicator& comm,
           FinalStates states) const;
  const Entry* first_of_logits(FinalStates states) const;
  void keep_logit_rows(Step& step) const;

  int stage_;
  bool receives_;
  bool sends_;
  int earlier_collectives_;  ///< In the layers of the stages before.
  int layer_collectives_;    ///< In all layers of the model.
  Workspace work_;
  LayerStream stream_;
  std::vector<Entry> entries_;
  int rowwise_tail_ = 0;  ///< The entries at the model's end that are rowwise, the head included.
};

}  // namespace lockstep
