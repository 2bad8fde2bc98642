#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {

ModelConfig ministral3(const ConfigReader& json) {
  constexpr RopeDefaults kRope{.theta = 1e6, .parameters = R"({"rope_type": "yarn", "factor": 16, "mscale": 1,
      "mscale_all_dim": 1, "original_max_position_embeddings": 16384, "llama_4_scaling_beta": 0.1})"};
  Transformer net = like_llama(json, {.kv_heads = 8,
                                      .head_size = 128,
                                      .mlp_size = 14336,
                                      .vocabulary = 131072,
                                      .max_positions = 262144,
                                      .layers = 34,
                                      .epsilon = 1e-5,
                                      .rope = kRope});
  net.windows = read_windows(json, net.layers, 0, 0);
  if (const auto rope = find_rope_parameters(json, kRope); rope && rope->number("llama_4_scaling_beta", 0) > 0) {
    net.attention.query_growth = read_multiplier(*rope, "llama_4_scaling_beta");
    net.attention.growth_period = rope->size("original_max_position_embeddings");
  }
  return net.build();
}

}  // namespace lockstep::families
