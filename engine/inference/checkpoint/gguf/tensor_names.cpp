#include "engine/inference/checkpoint/gguf/tensor_names.h"

#include <array>

#include <fmt/core.h>

#include "engine/base/strings.h"

namespace lockstep::gguf {
namespace {

constexpr std::string_view kLayerPrefix = "blk.";

constexpr auto kLlamaOuterModules =
    std::to_array<ModuleName>({{"token_embd", "model.embed_tokens"},
                               {"output_norm", "model.norm"},
                               {"output", "lm_head"},
                               {"per_layer_token_embd", "model.embed_tokens_per_layer"},
                               {"per_layer_model_proj", "model.per_layer_model_projection"},
                               {"per_layer_proj_norm", "model.per_layer_projection_norm"}});

constexpr auto kLlamaLayerModules = std::to_array<ModuleName>(
    {{"attn_norm", "input_layernorm"},
     {"attn_q", "self_attn.q_proj"},
     {"attn_k", "self_attn.k_proj"},
     {"attn_v", "self_attn.v_proj"},
     {"attn_q_norm", "self_attn.q_norm"},
     {"attn_k_norm", "self_attn.k_norm"},
     {"attn_output", "self_attn.o_proj"},
     {"ffn_norm", "post_attention_layernorm"},
     {"ffn_gate", "mlp.gate_proj"},
     {"ffn_up", "mlp.up_proj"},
     {"ffn_down", "mlp.down_proj"},
     {"post_attention_norm", "post_attention_layernorm"},
     {"ffn_gate_inp", "mlp.gate"},
     {"ffn_gate_exps", "mlp.experts.{}.gate_proj"},
     {"ffn_up_exps", "mlp.experts.{}.up_proj"},
     {"ffn_down_exps", "mlp.experts.{}.down_proj"},
     {"ffn_gate_up_exps", "mlp.experts.{}.gate_proj", Form::Halves, "mlp.experts.{}.up_proj"}});

constexpr auto kGpt2OuterModules = std::to_array<ModuleName>({{"token_embd", "transformer.wte"},
                                                              {"position_embd", "transformer.wpe"},
                                                              {"output_norm", "transformer.ln_f"},
                                                              {"output", "lm_head"}});

constexpr auto kGpt2LayerModules = std::to_array<ModuleName>({{"attn_norm", "ln_1"},
                                                              {"attn_qkv", "attn.c_attn", Form::Transposed},
                                                              {"attn_output", "attn.c_proj", Form::Transposed},
                                                              {"ffn_norm", "ln_2"},
                                                              {"ffn_up", "mlp.c_fc", Form::Transposed},
                                                              {"ffn_down", "mlp.c_proj", Form::Transposed}});

constexpr auto kMixtralModules = std::to_array<ModuleName>({{"ffn_gate_inp", "block_sparse_moe.gate"},
                                                            {"ffn_gate_exps", "block_sparse_moe.experts.{}.w1"},
                                                            {"ffn_up_exps", "block_sparse_moe.experts.{}.w3"},
                                                            {"ffn_down_exps", "block_sparse_moe.experts.{}.w2"}});

constexpr auto kGraniteModules =
    std::to_array<ModuleName>({{"ffn_gate_inp", "block_sparse_moe.router.layer"},
                               {"ffn_gate_exps", "block_sparse_moe.experts.{}.gate_proj"},
                               {"ffn_up_exps", "block_sparse_moe.experts.{}.up_proj"},
                               {"ffn_down_exps", "block_sparse_moe.experts.{}.down_proj"}});

constexpr auto kQwenModules =
    std::to_array<ModuleName>({{"attn_qkv", "linear_attn.in_proj_qkv"},
                               {"attn_gate", "linear_attn.in_proj_z"},
                               {"attn_qkv_gate", "linear_attn.in_proj_qkv", Form::WithGate, "linear_attn.in_proj_z"},
                               {"ssm_beta", "linear_attn.in_proj_b"},
                               {"ssm_alpha", "linear_attn.in_proj_a"},
                               {"ssm_beta_alpha", "linear_attn.in_proj_b", Form::Halves, "linear_attn.in_proj_a"},
                               {"ssm_ba", "linear_attn.in_proj_ba"},
                               {"ssm_conv1d", "linear_attn.conv1d", Form::Convolution},
                               {"ssm_a", "linear_attn.A_log", Form::Whole},
                               {"ssm_dt.bias", "linear_attn.dt_bias", Form::Whole},
                               {"ssm_norm", "linear_attn.norm"},
                               {"ssm_out", "linear_attn.out_proj"},
                               {"ffn_gate_shexp", "mlp.shared_expert.gate_proj"},
                               {"ffn_up_shexp", "mlp.shared_expert.up_proj"},
                               {"ffn_down_shexp", "mlp.shared_expert.down_proj"},
                               {"ffn_gate_inp_shexp", "mlp.shared_expert_gate", Form::OneRow}});

constexpr auto kGemmaModules =
    std::to_array<ModuleName>({{"ffn_norm", "pre_feedforward_layernorm"},
                               {"post_ffw_norm", "post_feedforward_layernorm"},
                               {"post_ffw_norm_1", "post_feedforward_layernorm_1"},
                               {"post_ffw_norm_2", "post_feedforward_layernorm_2"},
                               {"pre_ffw_norm_2", "pre_feedforward_layernorm_2"},
                               {"layer_output_scale.weight", "layer_scalar", Form::Whole},
                               {"ffn_gate_inp", "router.proj"},
                               {"ffn_gate_inp.scale", "router.scale", Form::Whole},
                               {"ffn_down_exps.scale", "router.per_expert_scale", Form::Whole},
                               {"ffn_gate_exps", "experts.{}.gate_proj"},
                               {"ffn_up_exps", "experts.{}.up_proj"},
                               {"ffn_down_exps", "experts.{}.down_proj"},
                               {"ffn_gate_up_exps", "experts.{}.gate_proj", Form::Halves, "experts.{}.up_proj"},
                               {"inp_gate", "per_layer_input_gate"},
                               {"proj", "per_layer_projection"},
                               {"post_norm", "post_per_layer_input_norm"}});

constexpr auto kGptOssModules =
    std::to_array<ModuleName>({{"attn_sinks.weight", "self_attn.sinks", Form::Whole}, {"ffn_gate_inp", "mlp.router"}});

constexpr auto kPhiModules =
    std::to_array<ModuleName>({{"attn_qkv", "self_attn.qkv_proj"}, {"ffn_up", "mlp.gate_up_proj"}});

constexpr auto kGlmModules =
    std::to_array<ModuleName>({{"exp_probs_b.bias", "mlp.gate.e_score_correction_bias", Form::Whole},
                               {"ffn_gate_shexp", "mlp.shared_experts.gate_proj"},
                               {"ffn_up_shexp", "mlp.shared_experts.up_proj"},
                               {"ffn_down_shexp", "mlp.shared_experts.down_proj"}});

constexpr TensorNames like_llama(std::span<const ModuleName> own) {
  return {kLlamaOuterModules, "model.layers.", kLlamaLayerModules, own};
}

std::optional<OriginalName> find_among(std::span<const ModuleName> modules, std::string_view name,
                                       const std::string& prefix) {
  for (const ModuleName& module : modules) {
    if (!name.starts_with(module.stored)) continue;
    const std::string_view ending = name.substr(module.stored.size());
    if (module.form == Form::Whole ? ending.empty() : ending == ".weight" || ending == ".bias")
      return OriginalName{&module, prefix, ending};
  }
  return std::nullopt;
}

}  // namespace

constexpr TensorNames kLlamaNames = like_llama({});
constexpr TensorNames kGpt2Names{kGpt2OuterModules, "transformer.h.", kGpt2LayerModules};
constexpr TensorNames kMixtralNames = like_llama(kMixtralModules);
constexpr TensorNames kGraniteNames = like_llama(kGraniteModules);
constexpr TensorNames kQwenNames = like_llama(kQwenModules);
constexpr TensorNames kGemmaNames = like_llama(kGemmaModules);
constexpr TensorNames kGptOssNames = like_llama(kGptOssModules);
constexpr TensorNames kPhiNames = like_llama(kPhiModules);
constexpr TensorNames kGlmNames = like_llama(kGlmModules);

std::optional<int> layer_in_name(std::string_view stored) {
  const std::vector<std::string_view> words = split_at(stored, '.');
  return words.size() > 2 && stored.starts_with(kLayerPrefix) ? parse_digits(words[1]) : std::nullopt;
}

std::optional<OriginalName> find_original_name(std::string_view stored, const TensorNames& names) {
  const std::optional<int> layer = layer_in_name(stored);
  if (!layer) return find_among(names.outer, stored, "");
  const std::string prefix = fmt::format("{}{}.", names.layer_prefix, *layer);
  const std::string_view name = stored.substr(stored.find('.', kLayerPrefix.size()) + 1);
  const std::optional<OriginalName> own = find_among(names.own, name, prefix);
  return own ? own : find_among(names.in_layer, name, prefix);
}

}  // namespace lockstep::gguf
