#pragma once

#include <vector>

#include "engine/inference/model/weights.h"
#include "engine/inference/model/workspace.h"

namespace lockstep {

/// One rank's part of the forward pass, for every family and both back ends.
class Decoder {
 public:
  /// Allocates the workspace and the KV cache. `weights` are those of the same shard.
  Decoder(ModelConfig config, Shard shard, const Capacity& capacity, const Weights& weights, Backend& backend);

  /// The collectives that forward() will make for this batch, in order, for Recorder::announce.
  std::vector<Record> collectives(const Batch& batch, int stages) const;

  void forward(const Batch& batch, Operations& ops, Communicator& comm) const;

  /// On the last stage, after a step: the logits that follow each chunk, in the back end's memory.
  MatrixView logits(const Batch& batch) const;

 private:
  struct Layer {
    int index;
    Norm attention_norm;
    Linear qkv;
    Attention attention;
    Linear attention_output;
    Norm mlp_norm;
    Linear up;
    Linear down;
  };
  struct Step;

  Layer make_layer(int index, const Weights& weights, void* cache) const;
  Norm make_norm(const Weights& weights, Module module, int layer) const;
  bool sends_to_next_stage() const { return !shard_.ends_model(config_) && shard_.tp_rank == 0; }

  void enter(Step& step) const;
  void attention(Step& step, const Layer& layer) const;
  void feed_forward(Step& step, const Layer& layer, const Norm* next_norm) const;
  void add_update(Step& step, Site site, const Norm& own_norm, const Norm* next_norm) const;
  void make_logits(Step& step, const Batch& batch) const;

  ModelConfig config_;
  Shard shard_;
  Workspace work_;
  std::vector<Range> vocabularies_;
  MatrixView token_embedding_;
  MatrixView position_embedding_;
  std::vector<Layer> layers_;
  Norm final_norm_;
  Linear project_in_;
  Linear project_out_;
  Linear head_;
  LayerStream stream_;
};

}  // namespace lockstep
