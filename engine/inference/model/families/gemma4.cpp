#include <algorithm>

#include "engine/inference/model/families/common/gemma.h"

namespace lockstep::families {
namespace {

/// transformers saves "per_layer_config" in place of the two published keys, with the same entry for each full layer.
void read_full_heads(const ConfigReader& json, AttentionSpec& attention) {
  const std::vector<ConfigReader> overrides = json.sections("per_layer_config");
  if (overrides.empty()) {
    attention.head_size = json.size("global_head_dim", 512);
    if (!json.flag("attention_k_eq_v", false)) return;
    attention.kv_heads = json.optional_size("num_global_key_value_heads").value_or(attention.kv_heads);
    return;
  }
  attention.head_size = overrides.front().size("head_dim", attention.head_size);
  attention.kv_heads = overrides.front().size("num_key_value_heads", attention.kv_heads);
}

void read_layer_attention(const ConfigReader& json, int positions, AttentionSpec& attention) {
  constexpr const char* kFullRope = R"({"rope_type": "proportional", "partial_rotary_factor": 0.25})";
  const bool slides = attention.window > 0;
  std::optional<ConfigReader> rope = find_layer_rope(json, slides);
  if (!slides) {
    read_full_heads(json, attention);
    if (json.flag("attention_k_eq_v", false)) attention.value = attention.key;
    if (!rope) rope.emplace(kFullRope, "config.json");
  }
  check(attention);
  attention.rope = read_rope_parameters(json, rope, slides ? 1e4 : 1e6, attention.head_size, positions);
}

std::optional<LayerEmbeddings> read_layer_embeddings(const ConfigReader& json, const Transformer& net) {
  constexpr const char* kSize = "hidden_size_per_layer_input";
  const int size = json.is_unset(kSize) ? 0 : json.count(kSize).value_or(256);
  if (size == 0) return std::nullopt;
  if (size % 4 != 0) json.refuse(kSize, "multiples of 4");
  if (json.size("vocab_size_per_layer_input", 262144) != net.model.vocabulary()) {
    json.refuse("vocab_size_per_layer_input", "the size of the vocabulary");
  }
  return LayerEmbeddings{net.layers,
                         size,
                         {"embed_tokens_per_layer"},
                         {"per_layer_model_projection"},
                         rms_norm("per_layer_projection_norm", net.epsilon)};
}

/// The layers from that one on have no keys and values of their own.
int read_first_borrower(const ConfigReader& json, const std::vector<int>& windows) {
  const int first = static_cast<int>(windows.size()) - json.count("num_kv_shared_layers").value_or(0);
  const auto lenders = std::span(windows).first(std::max(first, 0));
  if (std::ranges::any_of(windows, [&](int window) { return std::ranges::count(lenders, window) == 0; })) {
    json.refuse("num_kv_shared_layers", "numbers that leave a layer of each type");
  }
  return first;
}

MlpAndExpertsSpec beside_experts(const ConfigReader& json, const MlpSpec& mlp, float epsilon) {
  const ExpertModules modules{{"experts.{}.gate_proj"}, {"experts.{}.up_proj"}, {"experts.{}.down_proj"}};
  return {.mlp = mlp,
          .mlp_output_norm = rms_norm("post_feedforward_layernorm_1", epsilon),
          .experts = {.chosen = json.size("top_k_experts"),
                      .width = json.size("moe_intermediate_size"),
                      .activation = mlp.activation,
                      .routed = modules.counted(json.size("num_experts")),
                      .router = {"router.proj"},
                      .expert_scales = StoredModule{.name = "router.per_expert_scale", .is_bare = true}},
          .router_norm = {NormKind::Rms, epsilon, {.name = "router.scale", .is_bare = true}},
          .experts_input_norm = rms_norm("pre_feedforward_layernorm_2", epsilon),
          .experts_output_norm = rms_norm("post_feedforward_layernorm_2", epsilon)};
}

}  // namespace

ModelConfig gemma4(const ConfigReader& json) {
  constexpr const char* kBidirectional = "use_bidirectional_attention";
  if (json.has(kBidirectional) && json.text(kBidirectional) != "vision")
    json.refuse(kBidirectional, "causal attention");
  Transformer net = like_gemma(json, 262144, 30);
  net.attention.scale = 1;
  net.attention.normalizes_values = true;
  net.windows = read_periodic_windows(json, net.layers, 6, 512);
  net.windows.back() = 0;
  const std::optional<LayerEmbeddings> embeddings = net.model.embedding.for_layers = read_layer_embeddings(json, net);
  const int first_borrower = read_first_borrower(json, net.windows);

  return net.build([&](int index, LayerSpec& layer) {
    AttentionSpec& attention = attention_of(layer);
    read_layer_attention(json, net.model.max_positions, attention);
    attention.borrows_cache = index >= first_borrower;
    MlpSpec mlp = net.mlp;
    if (attention.borrows_cache && json.flag("use_double_wide_mlp", false)) mlp.width *= 2;
    layer.back().kind = mlp;
    if (json.flag("enable_moe_block", false)) layer.back().kind = beside_experts(json, mlp, net.epsilon);
    if (embeddings) {
      layer.push_back(
          {LayerEmbeddingSpec{*embeddings, mlp.activation, {"per_layer_input_gate"}, {"per_layer_projection"}},
           {.update_norm = rms_norm("post_per_layer_input_norm", net.epsilon)}});
    }
    layer.back().residual.scale = StoredModule{.name = "layer_scalar", .is_bare = true};
  });
}

}  // namespace lockstep::families
