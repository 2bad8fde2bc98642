#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {

ModelConfig phi3(const ConfigReader& json) {
  Transformer net = like_llama(json, {.mlp_size = 8192,
                                      .vocabulary = 32064,
                                      .max_positions = 4096,
                                      .hidden_size = 3072,
                                      .epsilon = 1e-5,
                                      .rope = RopeDefaults{.rotated_share = 1, .yarn_is_long_rope = true}});
  net.windows = read_windows(json, net.layers, 0, 0);

  AttentionSpec& attention = net.attention;
  check(attention);
  const int queries = attention.query_heads * attention.head_size;
  const int keys = attention.kv_heads * attention.head_size;
  attention.query = attention.key = attention.value = {.name = "self_attn.qkv_proj", .fused = {queries + 2 * keys}};
  attention.key.fused.first = queries;
  attention.value.fused.first = queries + keys;
  net.mlp.gate = net.mlp.up = {.name = "mlp.gate_up_proj", .fused = {2 * net.mlp.width}};
  net.mlp.up.fused.first = net.mlp.width;
  return net.build();
}

}  // namespace lockstep::families
