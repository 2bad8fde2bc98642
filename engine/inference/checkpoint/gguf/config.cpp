#include "engine/inference/checkpoint/gguf/config.h"

#include <nlohmann/json.hpp>

#include "engine/inference/checkpoint/gguf/architectures.h"
#include "engine/inference/checkpoint/gguf/vocabulary.h"

namespace lockstep::gguf {
namespace {

int64_t vocabulary_size(const Model& model) {
  const Metadata& metadata = model.metadata();
  const Tensor* embedding = model.find("token_embd.weight");
  if (embedding == nullptr) throw bad_input("{} lacks the tensor token_embd.weight.", metadata.file());
  const int64_t rows = embedding->shape.front();
  if (const size_t tokens = metadata.count(kTokensKey); has_vocabulary(metadata) && std::cmp_not_equal(tokens, rows)) {
    throw metadata.damaged(kTokensKey, fmt::format("has {} tokens, and token_embd.weight has {} rows", tokens, rows));
  }
  return rows;
}

void add_sampling_defaults(const Metadata& metadata, Json& config) {
  for (const auto& [stored, original] : {std::pair("general.sampling.temp", "temperature"),
                                         {"general.sampling.top_k", "top_k"},
                                         {"general.sampling.top_p", "top_p"},
                                         {"general.sampling.min_p", "min_p"},
                                         {"general.sampling.penalty_repeat", "repetition_penalty"}}) {
    if (const auto value = metadata.number(stored)) config[original] = *value;
  }
  config["do_sample"] = config.contains("temperature");
}

}  // namespace

std::string read_config(const std::filesystem::path& first_file) {
  const Model model(first_file);
  const Architecture& architecture = architecture_of(model.metadata());
  Json config = {{"model_type", architecture.model_type}, {"from_gguf", true}, {"dtype", to_string(model.main_type())}};
  config["vocab_size"] = vocabulary_size(model);
  architecture.translate(model, config);
  config["tie_word_embeddings"] = model.find("output.weight") == nullptr;
  config["eos_token_id"] = eos_tokens(model.metadata());
  add_sampling_defaults(model.metadata(), config);
  return dump_json(config);
}

}  // namespace lockstep::gguf
