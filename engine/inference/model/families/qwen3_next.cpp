#include "engine/inference/model/families/common/qwen.h"

namespace lockstep::families {
namespace {

/// One matrix has each key head's query and key, and its value heads' values and gates. Another has their β and decay.
/// GGUF has only the second.
void group_by_key_head(DeltaNetSpec& spec, bool from_gguf) {
  const int heads = spec.value_heads / spec.key_heads;
  const int keys = spec.key_size;
  const int values = heads * spec.value_size;
  const auto part = [&](std::string_view name, int stride, int first, int size) {
    return StoredModule{.name = name, .fused = {spec.key_heads * stride, first, size, stride}};
  };
  constexpr std::string_view kWide = "linear_attn.in_proj_qkvz";
  constexpr std::string_view kNarrow = "linear_attn.in_proj_ba";
  spec.cycles_key_heads = false;
  spec.beta = part(kNarrow, 2 * heads, 0, heads);
  spec.decay = part(kNarrow, 2 * heads, heads, heads);
  if (from_gguf) return;
  const int stride = 2 * (keys + values);
  spec.query = part(kWide, stride, 0, keys);
  spec.key = part(kWide, stride, keys, keys);
  spec.value = part(kWide, stride, 2 * keys, values);
  spec.gate = part(kWide, stride, 2 * keys + values, values);
}

}  // namespace

ModelConfig qwen3_next(const ConfigReader& json) {
  QwenHybrid hybrid =
      like_qwen3_5(json, {.kv_heads = 2, .mlp_size = 5632, .vocabulary = 151936, .hidden_size = 2048, .layers = 48});
  group_by_key_head(hybrid.delta_net, is_from_gguf(json));
  ExpertsSpec experts =
      read_qwen_experts(json, hybrid.net, {.count = 512, .chosen = 10, .width = 512, .has_shared = true});
  if (!json.flag("norm_topk_prob", true)) experts.rule = RoutingRule::SoftmaxOfAll;
  return hybrid.build([&](int index, LayerSpec& layer) {
    if (has_experts(json, index)) layer.back().kind = experts;
  });
}

}  // namespace lockstep::families
