#pragma once

#include "engine/inference/model/families/common/family.h"

/// What Qwen3 and its successors share.
namespace lockstep::families {

/// Llama with norms over each query and key head.
Transformer like_qwen3(const ConfigReader& json, LlamaVariant variant);

/// A model in which some layers have gated DeltaNet in place of attention.
struct QwenHybrid {
  Transformer net;
  DeltaNetSpec delta_net;
  std::vector<bool> is_recurrent;
  bool declares_draft_layer = false;

  ModelConfig build(const std::function<void(int index, LayerSpec& layer)>& edit) const;
};

/// `variant` needs only the sizes in which these families differ.
QwenHybrid like_qwen3_5(const ConfigReader& json, LlamaVariant variant);

/// What absent keys stand for.
struct QwenExperts {
  int count = 0;
  int chosen = 0;
  int width = 0;
  bool has_shared = false;
};

ExpertsSpec read_qwen_experts(const ConfigReader& json, const Transformer& net, const QwenExperts& usual);

/// Otherwise the layer has a dense MLP.
bool has_experts(const ConfigReader& json, int layer);

}  // namespace lockstep::families
