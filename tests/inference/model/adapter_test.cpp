#include "engine/inference/model/weights/adapter.h"

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "engine/base/json.h"
#include "engine/inference/checkpoint/adapter_files.h"
#include "engine/os/files.h"
#include "tests/inference/model/whole_model.h"
#include "tests/support/errors.h"
#include "tests/support/families.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

using testing::DoubleNear;
using testing::Not;
using testing::Pointwise;

class AdaptedFamily : public testing::TestWithParam<const char*> {
 protected:
  std::vector<double> run(test::WholeModelOptions options) const {
    options.adapter = adapter_;
    return test::WholeModel(base_, options).logprobs(reference_["tokens"]);
  }

  std::filesystem::path base_ = test::fixture(GetParam());
  std::filesystem::path adapter_ = test::fixture("adapters") / GetParam();
  Json reference_ = read_json_file(adapter_ / "expected.json");
};
INSTANTIATE_TEST_SUITE_P(Each, AdaptedFamily, testing::ValuesIn(test::kAdaptedFamilies), test::FamilyName());

TEST_P(AdaptedFamily, MatchesPeftInFloat32) {
  const auto expected = reference_["logprobs"].get<std::vector<double>>();
  EXPECT_THAT(run({}), Pointwise(DoubleNear(1e-3), expected));
  EXPECT_THAT(test::WholeModel(base_, {}).logprobs(reference_["tokens"]), Not(Pointwise(DoubleNear(0.1), expected)));
}

TEST_P(AdaptedFamily, HasTheSameBitsInAnyBatchAndOffloaded) {
  for (const DType type : {DType::Float32, DType::BFloat16, DType::Float16}) {
    for (const Quantisation weights : {Quantisation::None, Quantisation::Int4}) {
      EXPECT_EQ(run({.type = type, .quantisation = weights, .offloaded_layers = 3, .step_tokens = 40}),
                run({.type = type, .quantisation = weights}));
    }
  }
}

/// A copy of a fixture's adapter, to be changed.
class EditedAdapter : public testing::Test {
 protected:
  EditedAdapter() { std::filesystem::copy(test::fixture("adapters/mistral"), folder_.path()); }

  std::vector<AdaptedModule> describe(const char* family = "mistral") const {
    return describe_adapter(folder_.path(), parse_model_config(read_file(test::fixture(family) / "config.json")));
  }

  void set(const Json& keys) {
    Json config = read_json_file(test::fixture("adapters/mistral") / kAdapterConfigFile);
    config.update(keys);
    folder_.write(kAdapterConfigFile, dump_json(config));
  }

  /// Gives the first tensor whose name has `from` another name of the same length.
  void rename_tensor(std::string_view from, std::string_view to) {
    std::string bytes = read_file(test::fixture("adapters/mistral") / kAdapterWeightsFile);
    folder_.write(kAdapterWeightsFile, bytes.replace(bytes.find(from), from.size(), to));
  }

  void expect_refusal(const char* cause, const char* family = "mistral") const {
    EXPECT_THAT([&] { describe(family); }, test::FailsWith(ErrorKind::BadInput, cause));
  }

  test::TempFolder folder_;
};

TEST_F(EditedAdapter, TheFirstPatternInTheFileThatMatchesWholeNamesCounts) {
  folder_.write(kAdapterConfigFile, R"({"peft_type": "LORA", "r": 5, "lora_alpha": 5, "other": {"gate_proj": [{}]},
      "alpha_pattern": {"proj": 1, "q_proj": 10, "layers.0.self_attn.[qv]_proj": 20}})");
  const std::vector<Range> both{{0, 1}, {2, 3}};
  EXPECT_THAT(describe(), testing::ElementsAre(AdaptedModule{"self_attn.q_proj", both, 5, 2},
                                               AdaptedModule{"self_attn.v_proj", {{0, 1}}, 5, 4},
                                               AdaptedModule{"mlp.gate_proj", both, 5, 1},
                                               AdaptedModule{"self_attn.v_proj", {{2, 3}}, 5, 1}));
}

TEST_F(EditedAdapter, WhatIsNotPlainLoraIsRefusedByName) {
  const Json variants = Json::parse(R"({"peft_type": "IA3", "task_type": "SEQ_CLS", "use_dora": true, "bias": "all",
      "lora_bias": true, "modules_to_save": ["lm_head"], "layer_replication": [[0, 2]], "init_lora_weights": "pissa",
      "trainable_token_indices": [5], "alora_invocation_tokens": [5], "target_parameters": ["experts"],
      "use_qalora": true, "lora_alpha": 1e30, "r": 0, "alpha_pattern": {"(": 1}})");
  for (const auto& [key, value] : variants.items()) {
    set({{key, value}});
    expect_refusal(key.c_str());
  }
}

TEST_F(EditedAdapter, ExpertsCannotBeAdapted) {
  for (const char* expert : {"experts.0", "shared_expert"}) {
    const std::string module = fmt::format("base_model.model.model.layers.0.mlp.{}.up_proj.", expert);
    const Json header = {
        {module + "lora_A.weight", {{"dtype", "F32"}, {"shape", {5, 40}}, {"data_offsets", {0, 800}}}},
        {module + "lora_B.weight", {{"dtype", "F32"}, {"shape", {36, 5}}, {"data_offsets", {800, 1520}}}}};
    folder_.write(kAdapterWeightsFile, test::safetensors(header.dump(), std::string(1520, 0)));
    expect_refusal("up_proj.lora_A.weight, which is not the A or B", "qwen3-next");
  }
}

TEST_F(EditedAdapter, TensorsMustFitTheConfigAndTheModel) {
  expect_refusal("q_proj.lora_B.weight has the shape [128, 5], but the model", "granite");
  expect_refusal("is not the A or B of one of this model's linear layers", "gpt2");
  set({{"r", 4}});
  expect_refusal("has the shape [5, 40], but the model and adapter_config.json call for [4, 40]");
  set({{"r", 5000}});
  expect_refusal("a rank of 5000");
  set(Json::object());
  rename_tensor("gate_proj.lora_B", "gate_proj.lora_C");
  expect_refusal("lacks the tensor layers.0.mlp.gate_proj.lora_B.weight");
  rename_tensor("gate_proj.lora_A", "gate_proj.lora_C");
  expect_refusal("gate_proj.lora_B.weight, which is not the A or B");
  std::filesystem::remove(folder_.path() / kAdapterWeightsFile);
  expect_refusal("has no adapter_model.safetensors");
  std::filesystem::remove(folder_.path() / kAdapterConfigFile);
  expect_refusal("is not a PEFT adapter");
}

}  // namespace
}  // namespace lockstep
