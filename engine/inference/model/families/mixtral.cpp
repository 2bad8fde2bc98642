#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {

ModelConfig mixtral(const ConfigReader& json) {
  Transformer net = like_llama(
      json, {.kv_heads = 8, .mlp_size = 14336, .max_positions = 131072, .epsilon = 1e-5, .rope = RopeDefaults{1e6}});
  net.windows = read_windows(json, net.layers, 0, 0);
  const ExpertModules modules{.gate = {"block_sparse_moe.experts.{}.w1"},
                              .up = {"block_sparse_moe.experts.{}.w3"},
                              .down = {"block_sparse_moe.experts.{}.w2"}};
  return net.build_with({.chosen = json.size("num_experts_per_tok", 2),
                         .width = net.mlp.width,
                         .activation = net.mlp.activation,
                         .routed = modules.counted(json.size(json.either("num_local_experts", "num_experts"), 8)),
                         .router = {"block_sparse_moe.gate"}});
}

}  // namespace lockstep::families
