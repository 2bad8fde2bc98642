#include <array>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "engine/inference/checkpoint/config_reader.h"
#include "engine/inference/model/blocks/rope.h"
#include "tests/inference/model/specs.h"
#include "tests/support/errors.h"

namespace lockstep::test {
namespace {

using testing::ElementsAre;

ModelConfig config_of(const char* family, const std::string& keys) {
  return parse_model_config(fmt::format(R"({{"model_type": "{}", {}}})", family, keys));
}

std::vector<float> angles_of(const std::string& keys) {
  return rope_table(test::attention_of(config_of("llama", keys)).rope.value_or(RopeConfig{}), 2, 128);
}

class Unset : public testing::TestWithParam<const char*> {
 protected:
  /// Puts the spelling in place of each "?".
  static std::string spelt(std::string keys) {
    for (size_t at = keys.find('?'); at != std::string::npos; at = keys.find('?')) keys.replace(at, 1, GetParam());
    return keys;
  }
};
INSTANTIATE_TEST_SUITE_P(Each, Unset, testing::Values("null", "-1", "false", "\"\"", "[]", "{}", R"({"type": null})"));

TEST_P(Unset, GivesNothing) {
  const ConfigReader json(spelt(R"({"key": ?, "ids": [2, ?, 0], "lists": [[1, 2], ?, [?], [3]]})"), "file");
  EXPECT_TRUE(json.is_unset("key"));
  EXPECT_FALSE(json.has("key") || json.count("key") || json.optional_number("key") || json.section("key"));
  EXPECT_TRUE(json.counts("key").empty() && json.count_lists("key").empty() && json.texts("key").empty());
  EXPECT_THAT(json.counts("ids"), ElementsAre(2, 0));
  EXPECT_THAT(json.count_lists("lists"), ElementsAre(ElementsAre(1, 2), ElementsAre(3)));
}

TEST_P(Unset, HidesNoRopeKey) {
  const std::vector<float> expected = angles_of(R"("rope_theta": 500, "rope_scaling": {"type": "yarn", "factor": 4})");
  for (const char* keys : {
           R"("rope_scaling": ?, "rope_theta": ?, "rope_parameters": {"type": "yarn", "factor": 4, "rope_theta": 500})",
           R"("rope_scaling": {"type": ?}, "rope_parameters": {"type": "yarn", "factor": 4, "rope_theta": 500})",
           R"("rope_scaling": {"type": "yarn", "factor": 4, "rope_theta": ?}, "rope_parameters": {"rope_theta": 500})",
           R"("rope_parameters": ?, "rope_theta": 500, "rope_scaling": {"rope_type": ?, "type": "yarn", "factor": 4})",
           R"("rope_theta": 500, "partial_rotary_factor": ?, "original_max_position_embeddings": ?, "rope_parameters":
              {"type": "yarn", "factor": 4, "rope_theta": ?, "attention_factor": ?, "beta_fast": ?, "beta_slow": ?,
               "mscale": ?, "mscale_all_dim": ?, "original_max_position_embeddings": ?})",
       }) {
    EXPECT_EQ(angles_of(spelt(keys)), expected) << keys;
  }
}

TEST_P(Unset, HidesNoOtherKey) {
  const ModelConfig config =
      config_of("mistral", spelt(R"("num_hidden_layers": 2, "layer_types": ?, "sliding_window": 9,
      "dtype": ?, "torch_dtype": "float16", "quantization_config": ?, "architectures": ?, "head_dim": ?,
      "num_key_value_heads": ?, "num_nextn_predict_layers": ?)"));
  EXPECT_THAT(test::windows_of(config), ElementsAre(9, 9));
  EXPECT_EQ(config.declared_type, DType::Float16);
  EXPECT_EQ(test::attention_of(config).head_size, 128);
  EXPECT_EQ(test::attention_of(config).kv_heads, 32);

  EXPECT_THAT(test::windows_of(config_of("mistral", spelt(R"("sliding_window": ?)"))), testing::Each(0));
  EXPECT_EQ(test::mlp_of(config_of("gpt2", spelt(R"("n_inner": ?, "n_embd": 24)"))).width, 96);
  EXPECT_EQ(test::attention_of(config_of("gptj", spelt(R"("n_head": ?, "num_attention_heads": 32)"))).query_heads, 32);
  EXPECT_EQ(config_of("opt", spelt(R"("word_embed_proj_dim": ?)")).embedding.width, 768);
  EXPECT_THAT(
      test::windows_of(config_of(
          "gpt_neo", spelt(R"("num_layers": 2, "attention_types": ?, "attention_layers": ["local", "global"])"))),
      ElementsAre(256, 0));
}

TEST(ConfigKeys, AWindowOfZeroIsNoneAndAWholeNumberMayHaveAPoint) {
  EXPECT_THAT(test::windows_of(config_of("mistral", R"("sliding_window": 0)")), testing::Each(0));
  EXPECT_THAT(test::windows_of(config_of("mistral", R"("sliding_window": 512.0)")), testing::Each(512));
}

TEST(ConfigKeys, ValuesThatLeaveOnlyAGuessAreRefused) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {R"("num_attention_heads": -1)", "num_attention_heads"},
      {R"("head_dim": -2)", "head_dim"},
      {R"("head_dim": 64.5)", "head_dim"},
      {R"("rope_theta": -1)", "rope_theta"},
      {R"("rope_scaling": {"type": "linear"})", "lacks \"factor\""},
      {R"("rope_scaling": {"type": "linear", "factor": 0})", "factor"},
      {R"("rope_scaling": {"type": "yarn", "factor": 1e300})", "factor"},
      {R"("rope_scaling": {"type": "yarn", "factor": 2, "attention_factor": 1e300})", "attention_factor"},
      {R"("rope_scaling": {"type": "yarn", "factor": 2}, "rope_theta": 1)", "rope_theta"},
      {R"("rope_parameters": {"full_attention": {"rope_theta": 500}})", "full_attention"},
  };
  for (const auto& sample : cases) {
    EXPECT_THAT([&] { config_of("llama", sample.first); }, FailsWith(ErrorKind::BadInput, sample.second));
  }
}

TEST(ConfigKeys, ArithmeticThatTheBlocksLackIsRefusedByName) {
  const std::vector<std::array<const char*, 3>> cases = {
      {"glm4_moe", R"("n_group": 8, "topk_group": 4)", "n_group"},
      {"gemma3_text", R"("attn_logit_softcapping": 50)", "attn_logit_softcapping"},
      {"gemma4_text", R"("num_kv_shared_layers": 29)", "num_kv_shared_layers"},
      {"gpt_oss", R"("swiglu_limit": 9)", "swiglu_limit"},
      {"mixtral", R"("num_experts_per_tok": 9)", "experts"},
      {"mixtral", R"("num_local_experts": 1025)", "The limit is 1,024"},
      {"qwen3_5_text", R"("linear_conv_kernel_dim": 3)", "linear_conv_kernel_dim"},
      {"qwen3_5_text", R"("linear_num_value_heads": 40)", "do not divide"},
      {"qwen3_5_text", R"("linear_key_head_dim": 256)", "128"},
      {"qwen3_5_moe_text", R"("shared_expert_intermediate_size": 64)", "shared_expert_intermediate_size"},
  };
  for (const auto& sample : cases) {
    EXPECT_THAT([&] { config_of(sample[0], sample[1]); }, FailsWith(ErrorKind::BadInput, sample[2])) << sample[1];
  }
}

TEST(ConfigKeys, ScalingStretchesThePositionsOnce) {
  const auto positions = [](const std::string& scaling) {
    return config_of("qwen2", R"("max_position_embeddings": 1000, "rope_scaling": )" + scaling).max_positions;
  };
  EXPECT_EQ(positions(R"({"type": "linear", "factor": 4})"), 4000);
  EXPECT_EQ(positions(R"({"type": "yarn", "factor": 4, "original_max_position_embeddings": 1000})"), 4000);
  EXPECT_EQ(positions(R"({"type": "yarn", "factor": 4, "original_max_position_embeddings": 250})"), 1000);
  EXPECT_EQ(positions(R"({"type": "dynamic", "factor": 4})"), 1000);
  EXPECT_EQ(positions(R"({"type": "linear", "factor": 1e6})"), 1 << 24);
}

}  // namespace
}  // namespace lockstep::test
