#include <cmath>

#include "engine/inference/model/families/common/gemma.h"

namespace lockstep::families {

ModelConfig gemma3(const ConfigReader& json) {
  if (json.has("use_bidirectional_attention")) json.refuse("use_bidirectional_attention", "causal attention");
  Transformer net = like_gemma(json, 262208, 26);
  net.add_one_to_norms(json);
  net.attention.scale = 1 / std::sqrt(json.size("query_pre_attn_scalar", 256));
  net.windows = read_periodic_windows(json, net.layers, json.size("sliding_window_pattern", 6), 4096);
  check(net.attention);

  int& positions = net.model.max_positions;
  const int size = net.attention.head_size;
  const auto local = read_rope_parameters(json, find_layer_rope(json, true),
                                          read_theta(json, "rope_local_base_freq", 1e4), size, positions);
  // Published configs give the stretched length already.
  int stretched = positions;
  const auto scaling = json.has("rope_scaling") ? json.section("rope_scaling") : find_layer_rope(json, false);
  const auto global = read_rope_parameters(json, scaling, read_theta(json, "rope_theta", 1e6), size, stretched);
  return net.build(
      [&](int index, LayerSpec& layer) { attention_of(layer).rope = net.windows[index] > 0 ? local : global; });
}

}  // namespace lockstep::families
