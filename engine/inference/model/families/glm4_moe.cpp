#include <fmt/core.h>

#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {

ModelConfig glm4_moe(const ConfigReader& json) {
  Transformer net = like_llama(json, {.kv_heads = 8,
                                      .mlp_size = 10944,
                                      .vocabulary = 151552,
                                      .max_positions = 131072,
                                      .qkv_bias = json.flag("attention_bias", false),
                                      .heads = 96,
                                      .layers = 46,
                                      .epsilon = 1e-5,
                                      .rope = RopeDefaults{.rotated_share = 0.5}});
  if (json.flag("use_qk_norm", false)) net.add_head_norms();
  net.model.draft_layers = json.count(json.either("num_nextn_predict_layers", "num_mtp_layers")).value_or(1);

  if (json.size("topk_group", 1) != json.size("n_group", 1)) json.refuse("n_group", "a choice among all experts");
  if (json.integer("n_shared_experts", 0, 1) != 1) json.refuse("n_shared_experts", "1");
  ExpertsSpec experts =
      named_experts(json.size(json.either("n_routed_experts", "num_local_experts"), 128),
                    json.size("num_experts_per_tok", 8), json.size("moe_intermediate_size", 1408), net.mlp.activation);
  experts.rule = json.flag("norm_topk_prob", true) ? RoutingRule::SigmoidNormalised : RoutingRule::Sigmoid;
  experts.scale = read_multiplier(json, "routed_scaling_factor");
  experts.choice_bias = StoredModule{.name = "mlp.gate.e_score_correction_bias", .is_bare = true};
  const ExpertModules shared{
      {"mlp.shared_experts.gate_proj"}, {"mlp.shared_experts.up_proj"}, {"mlp.shared_experts.down_proj"}};
  experts.shared = shared.counted(1);

  const auto own = [&](const char* name) { return net.model.keep_name(fmt::format("layers.{}.{}", net.layers, name)); };
  net.model.draft_layer = {
      .input = {rms_norm(own("enorm"), net.epsilon), rms_norm(own("hnorm"), net.epsilon), {own("eh_proj")}},
      .layer = {{net.attention, net.attention_residual}, {experts, net.mlp_residual}},
      .norm = rms_norm(own("shared_head.norm"), net.epsilon),
      .layer_prefix = "layers.",
      .number = net.layers,
      .is_declared = net.model.draft_layers > 0};

  const int dense_layers = json.integer("first_k_dense_replace", 0, 1);
  return net.build([&](int index, LayerSpec& layer) {
    if (index >= dense_layers) layer.back().kind = experts;
  });
}

}  // namespace lockstep::families
