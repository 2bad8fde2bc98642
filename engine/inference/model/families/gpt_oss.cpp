#include "engine/inference/model/families/common/family.h"

namespace lockstep::families {

ModelConfig gpt_oss(const ConfigReader& json) {
  constexpr const char* kYarn =
      R"({"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096})";
  if (json.number("swiglu_limit", kSwigluLimit) != kSwigluLimit) json.refuse("swiglu_limit", "7");
  if (json.number("swiglu_alpha", 1.702) != 1.702) json.refuse("swiglu_alpha", "1.702");
  const bool bias = json.flag("attention_bias", true);
  Transformer net = like_llama(json, {.kv_heads = 8,
                                      .head_size = 64,
                                      .mlp_size = 2880,
                                      .vocabulary = 201088,
                                      .max_positions = 131072,
                                      .qkv_bias = bias,
                                      .output_bias = bias,
                                      .hidden_size = 2880,
                                      .heads = 64,
                                      .layers = 36,
                                      .epsilon = 1e-5,
                                      .rope = RopeDefaults{.theta = 150000, .parameters = kYarn}});
  net.attention.sinks = StoredModule{.name = "self_attn.sinks", .is_bare = true};
  net.windows = read_periodic_windows(json, net.layers, 2, 128);
  if (const auto stored = json.section("quantization_config"); stored && stored->text("quant_method", "") == "mxfp4") {
    net.model.declared_expert_format = kMxfp4Format;
    net.model.declared_type = DType::BFloat16;  // The published configs name none.
  }

  const int width = net.mlp.width;
  const auto every_other_row = [&](int first) {
    return StoredModule{.name = "mlp.experts.{}.gate_up_proj", .has_bias = true, .fused = {2 * width, first, 1, 2}};
  };
  ExpertModules modules{
      {"mlp.experts.{}.gate_proj", true}, {"mlp.experts.{}.up_proj", true}, {"mlp.experts.{}.down_proj", true}};
  if (!is_from_gguf(json)) modules = {every_other_row(0), every_other_row(1), modules.down};
  return net.build_with({.chosen = json.size(json.either("num_experts_per_tok", "experts_per_token"), 4),
                         .width = width,
                         .activation = Activation::ClampedSwiglu,
                         .routed = modules.counted(json.size(json.either("num_local_experts", "num_experts"), 128)),
                         .router = {"mlp.router", true}});
}

}  // namespace lockstep::families
