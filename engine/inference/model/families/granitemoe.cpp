#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {

ModelConfig granitemoe(const ConfigReader& json) {
  const bool bias = json.flag("attention_bias", false);
  Transformer net = like_llama(json, {.qkv_bias = bias, .output_bias = bias});
  read_granite_multipliers(json, net);
  const ExpertModules modules{{"block_sparse_moe.experts.{}.gate_proj"},
                              {"block_sparse_moe.experts.{}.up_proj"},
                              {"block_sparse_moe.experts.{}.down_proj"}};
  return net.build_with({.chosen = json.size("num_experts_per_tok", 2),
                         .width = net.mlp.width,
                         .activation = net.mlp.activation,
                         .routed = modules.counted(json.size("num_local_experts", 8)),
                         .router = {"block_sparse_moe.router.layer"}});
}

}  // namespace lockstep::families
