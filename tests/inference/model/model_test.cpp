#include <atomic>
#include <map>

#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/inference/model/blocks/rope.h"
#include "engine/inference/model/description.h"
#include "engine/inference/model/weights/weights.h"
#include "engine/os/files.h"
#include "kernels/cpu/cpu.h"
#include "tests/inference/model/specs.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/model_shapes.h"

namespace lockstep {
namespace {

using test::FailsWith;

ModelConfig llama_with(const std::string& keys) {
  return parse_model_config(R"({"model_type": "llama", )" + keys + "}");
}

TEST(Config, WhatWouldChangeTheArithmeticIsRefusedByName) {
  const auto expect_refused = [](const std::string& keys, const char* cause) {
    EXPECT_THAT([&] { llama_with(keys); }, FailsWith(ErrorKind::BadInput, cause)) << keys;
  };
  expect_refused(R"("rope_scaling": {"type": "longrope"})", "short_factor");
  expect_refused(R"("rope_parameters": {"rope_type": "proportional"})", "proportional");
  expect_refused(R"("partial_rotary_factor": 0.5)", "partial_rotary_factor");
  expect_refused(R"("hidden_act": "xielu")", "xielu");
  expect_refused(R"("architectures": ["LlamaForSequenceClassification"])", "SequenceClassification");
  expect_refused(R"("num_key_value_heads": 5)", "do not divide");
  expect_refused(R"("model_type": "qwen2", "use_sliding_window": true, "layer_types": ["linear_attention"])", "linear");
  expect_refused(R"("model_type": "gpt_neo", "attention_types": [[["global"], 3]])", "for 3 layers, and has 24");
  expect_refused(R"("model_type": "gptj", "rotary_dim": 258)", "rotary_dim");
  expect_refused(R"("model_type": "opt", "layer_norm_elementwise_affine": false)", "elementwise");
  expect_refused(R"("model_type": "granite", "logits_scaling": 0)", "logits_scaling");
  expect_refused(R"("model_type": "granite", "embedding_multiplier": 1e300)", "embedding_multiplier");
  expect_refused(R"("head_dim": 384)", "head size of 384");
  expect_refused(R"("hidden_size": "4096")", "\"hidden_size\" must be a whole number");
  expect_refused(R"("num_attention_heads": 0)", "\"num_attention_heads\" must be a whole number");
  expect_refused(R"("model_type": "t5")", "gpt2, gpt_neo, gpt_oss, gptj");
  EXPECT_THAT([] { parse_model_config("{}"); }, FailsWith(ErrorKind::BadInput, "lacks \"model_type\""));
}

TEST(Config, SizesHaveLimits) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("num_hidden_layers": 1025)", "up to 1024 layers"},
      {R"("model_type": "gpt_neo", "num_layers": 16777216)", "up to 1024 layers"},
      {R"("num_attention_heads": 4097, "head_dim": 2)", "heads as 4,097. The limit is 4,096"},
      {R"("hidden_size": 131073, "head_dim": 2)", "hidden size as 131,073"},
      {R"("model_type": "opt", "word_embed_proj_dim": 131073)", "embedding's size as 131,073"},
      {R"("intermediate_size": 524289)", "MLP's size as 524,289"},
      {R"("vocab_size": 4194305)", "vocabulary's size as 4,194,305"},
      {R"("max_position_embeddings": 16777217)", "from 1 to 16777216"},
      {R"("rms_norm_eps": 1e300)", "values up to 1"},
      {R"("rope_theta": 1e300)", "from 1 to 1e30"},
      {R"("model_type": "gpt_neo", "attention_types": [[["local"], 9999]])", "at most 4096 names"},
      {R"("model_type": "gpt_neo", "attention_types": [[[")" + std::string(257, 'a') + R"("], 9]])", "256 bytes"},
  };
  for (const auto& sample : cases) {
    EXPECT_THAT([&] { llama_with(sample.first); }, FailsWith(ErrorKind::BadInput, sample.second));
  }
}

TEST(Config, ThetaIsReadFromEitherVersionOfTransformers) {
  for (const char* keys : {R"("rope_theta": 500000, "rope_scaling": null)",
                           R"("rope_parameters": {"rope_type": "default", "rope_theta": 500000.0})"}) {
    EXPECT_NEAR(rope_frequencies(test::attention_of(llama_with(keys)).rope.value_or(RopeConfig{})).at(1), 0.814617,
                1e-6);
  }
}

TEST(Config, AbsentKeysMeanWhatTheyMeanInTransformers) {
  EXPECT_THAT(test::windows_of(llama_with(R"("model_type": "mistral")")), testing::Each(4096));
  EXPECT_THAT(test::windows_of(llama_with(R"("model_type": "mistral", "sliding_window": null)")), testing::Each(0));
  EXPECT_THAT(test::windows_of(llama_with(R"("model_type": "qwen2", "sliding_window": 9)")), testing::Each(0));
  EXPECT_THAT(test::windows_of(llama_with(R"("model_type": "qwen2", "num_hidden_layers": 3, "use_sliding_window": true,
      "sliding_window": 9, "max_window_layers": 2)")),
              testing::ElementsAre(0, 0, 9));
  EXPECT_EQ(test::attention_of(llama_with(R"("model_type": "qwen3", "hidden_size": 1024)")).head_size, 128);
  EXPECT_FALSE(test::mlp_of(llama_with(R"("model_type": "granite", "attention_bias": true)")).up.has_bias);
}

TEST(Split, CoversEverythingOnceInWholeTiles) {
  const ModelConfig config = llama_with(R"("hidden_size": 72, "intermediate_size": 136, "vocab_size": 499,
      "num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 16)");
  for (int ranks = 1; ranks <= 12; ++ranks) {
    std::map<std::string, int> reached;
    for (int tp_rank = 0; tp_rank < ranks; ++tp_rank) {
      const ShardLayout layout(config, {.layers = {0, 1}, .tp_rank = tp_rank, .fractions = split_evenly(ranks)}, {});
      for (const LocalTensor& tensor : layout.tensors()) {
        if (tensor.is_vector()) continue;
        const Range own = tensor.pieces.front().outputs;
        EXPECT_EQ(std::exchange(reached[tensor.stored_name(tensor.pieces.front())], own.end), own.begin);
        EXPECT_TRUE(own.empty() || own.begin % kTile == 0);
        if (tensor.role != "qkv") continue;
        const Range keys = tensor.pieces.at(1).outputs;
        for (int row = own.begin; row < own.end; row += 16) EXPECT_TRUE(keys.contains(row / 64 * 16));
        EXPECT_EQ(keys.empty(), own.empty());
      }
    }
    EXPECT_EQ(reached, (std::map<std::string, int>{{"embed_tokens.weight", 499},
                                                   {"layers.0.self_attn.q_proj.weight", 128},
                                                   {"layers.0.self_attn.o_proj.weight", 72},
                                                   {"layers.0.mlp.gate_proj.weight", 136},
                                                   {"layers.0.mlp.up_proj.weight", 136},
                                                   {"layers.0.mlp.down_proj.weight", 72}}));
  }
}

TEST(ShardLayout, CountsThePublishedParametersOfLlama8B) {
  const ModelConfig config = parse_model_config(test::kLlama8B);
  int64_t parameters = 0;
  for (const LocalTensor& tensor : ShardLayout(config).tensors()) {
    parameters += int64_t{tensor.outputs()} * std::max(tensor.inputs, 1);
  }
  EXPECT_EQ(parameters, 8'030'261'248);
}

TEST(Description, ACheckpointThatContradictsItsConfigIsRefused) {
  const auto describe_with = [](const std::string& keys) {
    const test::TempFolder folder;
    std::filesystem::copy(test::fixture("llama"), folder.path());
    std::string config = read_file(folder.path() / "config.json");
    folder.write("config.json", config.insert(config.rfind('}'), keys));  // the last of two keys wins
    return describe_model(folder.path(), WeightSource::Checkpoint);
  };
  EXPECT_EQ(describe_with("").stored_type, DType::Float32);
  EXPECT_THAT([&] { describe_with(R"(, "num_hidden_layers": 5)"); },
              FailsWith(ErrorKind::BadInput, "lacks the tensor layers.4.input_layernorm.weight"));
  EXPECT_THAT([&] { describe_with(R"(, "num_hidden_layers": 3)"); }, FailsWith(ErrorKind::BadInput, "layers.3."));
  EXPECT_THAT([&] { describe_with(R"(, "vocab_size": 500)"); }, FailsWith(ErrorKind::BadInput, "calls for [500, 72]"));
}

TEST(Weights, EachOfFourRanksReadsAndHoldsAQuarterOf256MiB) {
  const ModelConfig config = llama_with(R"("hidden_size": 1024, "intermediate_size": 2048, "vocab_size": 12288,
      "num_attention_heads": 16, "num_hidden_layers": 4)");
  Shard shard{.layers = {0, config.layers.size()}};
  std::string header;
  int64_t bytes = 0;
  for (const LocalTensor& tensor : ShardLayout(config, shard, {}).tensors()) {
    for (const TensorPiece& piece : tensor.pieces) {
      const int64_t begin =
          std::exchange(bytes, bytes + int64_t{4} * piece.outputs.size() * std::max(tensor.inputs, 1));
      header +=
          fmt::format(R"({}"{}": {{"dtype": "F32", "shape": [{}], "data_offsets": [{}, {}]}})", begin == 0 ? "{" : ",",
                      tensor.stored_name(piece), fmt::join(tensor.stored_shape(piece), ","), begin, bytes);
    }
  }
  header += "}";
  const test::TempFolder folder;
  const auto file = folder.write("model.safetensors", test::safetensors(header));
  resize_file(file, file_size(file) + bytes);
  ASSERT_EQ(bytes >> 20, 256);

  shard.fractions = split_evenly(4);
  for (; shard.tp_rank < 4; ++shard.tp_rank) {
    Recorder recorder;
    const auto backend = cpu::make_backend({}, recorder);
    const Checkpoint checkpoint(folder.path());
    std::atomic<int64_t> held_bytes = 0;
    const Weights weights({config, shard, {}}, &checkpoint, *backend, [&](int64_t more) { held_bytes += more; });
    EXPECT_EQ(checkpoint.bytes_read() >> 20, 64);
    EXPECT_EQ(held_bytes >> 20, 64);
  }
}

TEST(Weights, EachRankReadsOnlyItsSlice) {
  for (const char* family : {"gpt2", "llama"}) {
    const ModelConfig config = parse_model_config(read_file(test::fixture(family) / "config.json"));
    const Shard shard{.layers = {0, config.layers.size()}, .tp_rank = 1, .fractions = split_evenly(3)};
    int64_t slice_bytes = 0;
    int64_t planned_bytes = 0;
    for (const LocalTensor& tensor : ShardLayout(config, shard, {}).tensors()) {
      if (tensor.is_tied) continue;
      slice_bytes += int64_t{4} * tensor.outputs() * std::max(tensor.inputs, 1);
      planned_bytes += tensor.bytes();
    }

    Recorder recorder;
    const auto backend = cpu::make_backend({}, recorder);
    const Checkpoint checkpoint(test::fixture(family));
    std::atomic<int64_t> reported_bytes = 0;
    const Weights weights({config, shard, {}}, &checkpoint, *backend, [&](int64_t bytes) { reported_bytes += bytes; });
    EXPECT_EQ(checkpoint.bytes_read(), slice_bytes);
    EXPECT_LT(checkpoint.bytes_read(), file_size(test::fixture(family) / "model.safetensors") / 2);
    EXPECT_EQ(reported_bytes, planned_bytes);
  }
}

}  // namespace
}  // namespace lockstep
