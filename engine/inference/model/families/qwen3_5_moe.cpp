#include "engine/inference/model/families/common/qwen.h"

namespace lockstep::families {

ModelConfig qwen3_5_moe(const ConfigReader& json) {
  const QwenHybrid hybrid =
      like_qwen3_5(json, {.kv_heads = 2, .vocabulary = 248320, .hidden_size = 2048, .layers = 40});
  const ExpertsSpec experts =
      read_qwen_experts(json, hybrid.net, {.count = 256, .chosen = 8, .width = 512, .has_shared = true});
  return hybrid.build([&](int /*index*/, LayerSpec& layer) { layer.back().kind = experts; });
}

}  // namespace lockstep::families
