#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {

ModelConfig smollm3(const ConfigReader& json) {
  const bool bias = json.flag("attention_bias", false);
  Transformer net = like_llama(json, {.kv_heads = 4,
                                      .vocabulary = 128256,
                                      .max_positions = 32768,
                                      .qkv_bias = bias,
                                      .output_bias = bias,
                                      .mlp_bias = json.flag("mlp_bias", false),
                                      .hidden_size = 2048,
                                      .heads = 16,
                                      .layers = 36,
                                      .ties_head = true,
                                      .rope = RopeDefaults{2e6}});
  if (json.flag("use_sliding_window", false)) json.refuse("use_sliding_window", "SmolLM3 without a window");

  // Despite its name, the list has 1 for a layer with RoPE.
  const std::vector<int> rotates = json.counts("no_rope_layers");
  if (!rotates.empty()) check_layer_count(std::ssize(rotates), net.layers);
  const int period = json.size("no_rope_layer_interval", 4);
  return net.build([&](int index, LayerSpec& layer) {
    if (rotates.empty() ? (index + 1) % period == 0 : rotates[index] == 0) attention_of(layer).rope.reset();
  });
}

}  // namespace lockstep::families
