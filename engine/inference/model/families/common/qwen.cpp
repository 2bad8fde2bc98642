#include "engine/inference/model/families/common/qwen.h"

#include <algorithm>

namespace lockstep::families {
namespace {

DeltaNetSpec read_delta_net(const ConfigReader& json, float epsilon) {
  if (json.size("linear_conv_kernel_dim", kConvolutionTaps) != kConvolutionTaps)
    json.refuse("linear_conv_kernel_dim", "4");
  for (const char* key : {"hidden_act", "output_gate_type"}) {
    if (read_activation(json, key, "silu") != Activation::Silu) json.refuse(key, "silu");
  }
  DeltaNetSpec spec{.key_heads = json.size("linear_num_key_heads", 16),
                    .value_heads = json.size("linear_num_value_heads", 32),
                    .key_size = json.size("linear_key_head_dim", 128),
                    .value_size = json.size("linear_value_head_dim", 128),
                    .gate = {"linear_attn.in_proj_z"},
                    .beta = {"linear_attn.in_proj_b"},
                    .decay = {"linear_attn.in_proj_a"},
                    .convolution = {.name = "linear_attn.conv1d", .taps = kConvolutionTaps},
                    .decay_logs = {.name = "linear_attn.A_log", .is_bare = true},
                    .decay_biases = {.name = "linear_attn.dt_bias", .is_bare = true},
                    .norm = rms_norm("linear_attn.norm", epsilon),
                    .output = {"linear_attn.out_proj"}};
  check(spec);
  if (is_from_gguf(json)) {
    spec.cycles_key_heads = true;
    spec.decay_logs.stored_as = StoredAs::NegatedExponential;
  }
  const int keys = spec.key_heads * spec.key_size;
  spec.query = spec.key =
      spec.value = {.name = "linear_attn.in_proj_qkv", .fused = {2 * keys + spec.value_heads * spec.value_size}};
  spec.key.fused.first = keys;
  spec.value.fused.first = 2 * keys;
  return spec;
}

/// Each head's rows of the queries' matrix are followed by as many for its gate.
void add_gate(AttentionSpec& attention) {
  check(attention);
  const int size = attention.head_size;
  attention.query.fused = {2 * attention.query_heads * size, 0, size, 2 * size};
  attention.gate.emplace(attention.query).fused.first = size;
}

/// Its layer has attention, and what the model's last layer has after that.
DraftLayerSpec draft_layer_of(const Transformer& net, const LayerSpec& last_layer, bool is_declared) {
  const auto norm = [&](std::string_view name) {
    NormSpec spec = net.model.head.norm.value();
    spec.module.name = name;
    return spec;
  };
  return {.input = {norm("mtp.pre_fc_norm_embedding"), norm("mtp.pre_fc_norm_hidden"), {"mtp.fc"}},
          .layer = {{net.attention, net.attention_residual}, last_layer.back()},
          .norm = norm("mtp.norm"),
          .layer_prefix = "mtp.layers.",
          .is_declared = is_declared};
}

}  // namespace

Transformer like_qwen3(const ConfigReader& json, LlamaVariant variant) {
  variant.qkv_bias = variant.output_bias = json.flag("attention_bias", false);
  Transformer net = like_llama(json, variant);
  net.add_head_norms();
  return net;
}

QwenHybrid like_qwen3_5(const ConfigReader& json, LlamaVariant variant) {
  if (!json.flag("attn_output_gate", true)) json.refuse("attn_output_gate", "true");
  variant.head_size = 256;
  variant.max_positions = 32768;
  variant.heads = 16;
  variant.rope = RopeDefaults{.rotated_share = 0.25};
  Transformer net = like_qwen3(json, variant);
  net.add_one_to_norms(json);
  add_gate(net.attention);
  return {net, read_delta_net(json, net.epsilon),
          read_layer_types(json, net.layers, "linear_attention", json.size("full_attention_interval", 4)),
          json.count(json.either("mtp_num_hidden_layers", "num_nextn_predict_layers")) > 0};
}

ModelConfig QwenHybrid::build(const std::function<void(int, LayerSpec&)>& edit) const {
  ModelConfig config = net.build([&](int index, LayerSpec& layer) {
    if (is_recurrent[index]) layer.front().kind = delta_net;
    if (edit) edit(index, layer);
  });
  config.draft_layer = draft_layer_of(net, config.layers[net.layers - 1], declares_draft_layer);
  return config;
}

ExpertsSpec read_qwen_experts(const ConfigReader& json, const Transformer& net, const QwenExperts& usual) {
  ExpertsSpec experts = named_experts(json.size(json.either("num_experts", "num_local_experts"), usual.count),
                                      json.size("num_experts_per_tok", usual.chosen),
                                      json.size("moe_intermediate_size", usual.width), net.mlp.activation);
  if (!usual.has_shared) return experts;
  if (json.size("shared_expert_intermediate_size", usual.width) != experts.width) {
    json.refuse("shared_expert_intermediate_size", "a shared expert of the size of the others");
  }
  const ExpertModules shared{
      {"mlp.shared_expert.gate_proj"}, {"mlp.shared_expert.up_proj"}, {"mlp.shared_expert.down_proj"}};
  experts.shared = shared.counted(1);
  experts.shared_gate = StoredModule{"mlp.shared_expert_gate"};
  return experts;
}

bool has_experts(const ConfigReader& json, int layer) {
  return (layer + 1) % json.size("decoder_sparse_step", 1) == 0 &&
         std::ranges::count(json.counts("mlp_only_layers"), layer) == 0;
}

}  // namespace lockstep::families
