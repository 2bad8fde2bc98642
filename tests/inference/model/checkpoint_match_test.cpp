#include <string>
#include <tuple>
#include <vector>

#include <gtest/gtest.h>

#include "engine/inference/model/description.h"
#include "tests/inference/model/edited_model.h"
#include "tests/inference/model/whole_model.h"
#include "tests/support/errors.h"
#include "tests/support/families.h"

namespace lockstep::test {
namespace {

ModelDescription describe(const EditedModel& model) { return describe_model(model.save(), WeightSource::Checkpoint); }

void expect_refused(const EditedModel& model, const std::string& cause) {
  EXPECT_THAT([&] { describe(model); }, FailsWith(ErrorKind::BadInput, cause));
}

std::vector<double> scores(const EditedModel& model) {
  return WholeModel(model.save(), {.context = 16, .step_tokens = 8}).logprobs({1, 17, 45, 99, 17, 45, 199});
}

/// Starts as an untied model whose head is a copy of its embedding.
class TiedHead : public testing::TestWithParam<const char*> {
 protected:
  TiedHead() {
    const ModelConfig config = parse_model_config(dump_json(model.config));
    for (const auto& [name, tensor] : model.tensors) {
      if (config.without_prefix(name) == fmt::format("{}.weight", config.embedding.tokens.name)) embedding = name;
      if (config.without_prefix(name) == "lm_head.weight") head = name;
    }
    model.tensors[head] = model.tensors.at(embedding);
    tie(false);
  }

  void tie(bool tied) { model.config["tie_word_embeddings"] = tied; }

  EditedModel model{GetParam()};
  std::string head = "lm_head.weight";
  std::string embedding;
};
INSTANTIATE_TEST_SUITE_P(Each, TiedHead, testing::ValuesIn(kFamilies), test::FamilyName());

TEST_P(TiedHead, MayBeStoredUnderEitherNameOrBoth) {
  const std::vector<double> expected = scores(model);
  tie(true);
  const auto both = model.tensors;
  for (const std::string& dropped : {std::string(), head, embedding}) {
    model.tensors = both;
    model.tensors.erase(dropped);
    EXPECT_FALSE(describe(model).untied_head) << dropped;
    EXPECT_EQ(scores(model), expected) << dropped;
  }
}

TEST_P(TiedHead, IsUntiedIfItsLastValueDiffers) {
  const std::vector<double> of_copy = scores(model);
  model.tensors.at(head).values.back() += 1;
  const std::vector<double> expected = scores(model);
  ASSERT_NE(expected, of_copy);
  tie(true);
  EXPECT_TRUE(describe(model).untied_head);
  EXPECT_EQ(scores(model), expected);
}

TEST_P(TiedHead, IsNotMadeUpIfTheConfigUntiesIt) {
  auto taken = model.tensors.extract(head);
  expect_refused(model, "lacks the tensor lm_head.weight");
  model.tensors.insert(std::move(taken));
  model.tensors.erase(embedding);
  expect_refused(
      model, "lacks the tensor " + std::string(parse_model_config(dump_json(model.config)).without_prefix(embedding)));
}

TEST(CheckpointMatch, ATiedHeadOfAnotherShapeIsRefusedUnlessItIsEmpty) {
  EditedModel model("qwen2");
  model.add("lm_head.weight", 72, 1);
  expect_refused(model, "lm_head.weight has the shape [72]");
  model.add("lm_head.weight", 0, 0);
  EXPECT_FALSE(describe(model).untied_head);
}

TEST(CheckpointMatch, AHeadIsComparedWithALargeEmbeddingToItsEnd) {
  EditedModel model("qwen2");
  model.config["vocab_size"] = 9000;
  const EditedModel::Tensor large{{9000, 72}, std::vector<float>(size_t{9000} * 72, 1)};
  model.tensors["model.embed_tokens.weight"] = model.tensors["lm_head.weight"] = large;
  EXPECT_FALSE(describe(model).untied_head);
  model.tensors["lm_head.weight"].values.back() = 2;
  EXPECT_TRUE(describe(model).untied_head);
}

TEST(CheckpointMatch, ATensorThatWouldBeLeftOutIsRefusedByName) {
  const std::vector<std::tuple<const char*, const char*, int>> cases = {
      {"mistral", "model.layers.1.self_attn.o_proj.bias", 40},
      {"mistral", "model.layers.2.input_layernorm.bias", 40},
      {"mistral", "model.layers.0.self_attn.q_proj.lora_A.weight", 40},
      {"mistral", "model.layers.3.input_layernorm.weight", 40},
      {"mistral", "model.layers.7.self_attn.q_proj.weight", 40},
      {"mistral", "model.norm.bias", 40},
      {"mistral", "norm.weight", 40},  // beside model.norm.weight
      {"mistral", "model.embed_layer_norm.weight", 40},
      {"mistral", "logit_scale", 1},
      {"qwen2", "model.layers.0.self_attn.q_norm.weight", 18},
      {"qwen2", "lm_head.bias", 203},
      {"qwen3", "model.layers.0.self_attn.v_proj.bias", 72},
      {"gpt2", "transformer.h.0.crossattention.c_attn.bias", 144},
      {"gpt-neo", "transformer.h.0.attn.attention.q_proj.bias", 40},
      {"gpt-j", "transformer.h.0.ln_2.weight", 40},
      {"opt", "model.decoder.project_in.weight", 40},
      {"opt-350m-layout", "model.decoder.final_layer_norm.weight", 40},
  };
  for (const auto& [family, name, size] : cases) {
    EditedModel model(family);
    model.add(name, size, 0.5F);
    expect_refused(model, fmt::format("holds {},", name));
  }
}

TEST(CheckpointMatch, BiasesMustAgreeWithTheConfigInBothDirections) {
  for (const auto& [family, key] :
       {std::pair("llama", "attention_bias"), {"llama", "mlp_bias"}, {"opt", "enable_bias"}}) {
    EditedModel model(family);
    model.config[key] = false;
    expect_refused(model, ".bias, which its config.json does not call for");
  }
  EditedModel model("qwen3");
  model.config["attention_bias"] = true;
  expect_refused(model, "lacks the tensor layers.0.self_attn.q_proj.bias");
}

TEST(CheckpointMatch, WhatCannotChangeAnAnswerIsSkipped) {
  const std::vector<std::pair<const char*, std::vector<const char*>>> cases = {
      {"mistral",
       {"model.layers.0.self_attn.rotary_emb.inv_freq", "model.rotary_emb.inv_freq", "score.weight",
        "v_head.summary.weight", "model.vision_tower.encoder.layers.0.mlp.fc1.weight", "model.mm_projector.0.weight",
        "visual.blocks.0.norm1.weight", "mtp.layers.0.input_layernorm.weight", "medusa_head.0.1.weight"}},
      {"gpt2", {"transformer.h.0.attn.bias", "h.1.attn.masked_bias", "multiple_choice_head.summary.weight"}},
      {"gpt-neo", {"transformer.h.0.attn.attention.bias", "transformer.h.0.attn.attention.masked_bias"}},
      {"gpt-j", {"transformer.h.0.attn.bias", "transformer.h.0.attn.embed_positions"}},
  };
  for (const auto& [family, names] : cases) {
    EditedModel model(family);
    const std::vector<double> expected = scores(model);
    for (const char* name : names) model.add(name, 8, 0.5F);
    EXPECT_EQ(scores(model), expected) << family;
  }
}

TEST(CheckpointMatch, CopiesAndBiasesOfZeroAreSkipped) {
  EditedModel model("qwen2");
  const std::vector<double> expected = scores(model);
  model.add("model.layers.0.self_attn.o_proj.bias", 72, 0);
  model.add("lm_head.bias", 203, -0.0F);
  model.tensors["norm.weight"] = model.tensors.at("model.norm.weight");
  model.tensors["lm_head.decoder.weight"] = model.tensors.at("model.embed_tokens.weight");
  EXPECT_EQ(scores(model), expected);
  model.tensors["lm_head.bias"].values.back() = 1e-9F;
  expect_refused(model, "holds lm_head.bias");
}

TEST(CheckpointMatch, OnlyTheDraftLayersThatTheConfigCountsAreSkipped) {
  EditedModel model("mistral");
  model.config["num_hidden_layers"] = 2;
  model.config["num_nextn_predict_layers"] = 1;
  EXPECT_NO_THROW(describe(model));
  model.config["num_hidden_layers"] = 1;
  expect_refused(model, "holds model.layers.2.");
}

TEST(CheckpointMatch, PyTorchsSharedStorageIsATiedHead) {
  for (const char* format : {"torch/gpt2-zipped", "torch/gpt2-legacy"}) {
    const TempFolder folder;
    std::filesystem::copy(fixture(format), folder.path());
    std::filesystem::copy(fixture("gpt2/config.json"), folder.path());
    EXPECT_FALSE(describe_model(folder.path(), WeightSource::Checkpoint).untied_head);
  }
}

}  // namespace
}  // namespace lockstep::test
