#include "engine/inference/model/families/common/qwen.h"

namespace lockstep::families {

ModelConfig qwen3_moe(const ConfigReader& json) {
  Transformer net = like_qwen3(json, {.kv_heads = 4,
                                      .mlp_size = 6144,
                                      .vocabulary = 151936,
                                      .max_positions = 32768,
                                      .hidden_size = 2048,
                                      .layers = 24});
  if (json.flag("use_sliding_window", false)) net.windows = read_windows(json, net.layers, 0);
  ExpertsSpec experts = read_qwen_experts(json, net, {.count = 128, .chosen = 8, .width = 768});
  if (!json.flag("norm_topk_prob", false)) experts.rule = RoutingRule::SoftmaxOfAll;
  return net.build([&](int index, LayerSpec& layer) {
    if (has_experts(json, index)) layer.back().kind = experts;
  });
}

}  // namespace lockstep::families
