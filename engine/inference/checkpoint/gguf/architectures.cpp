#include "engine/inference/checkpoint/gguf/architectures.h"

#include <array>

#include "engine/inference/checkpoint/gguf/translations.h"

namespace lockstep::gguf {
namespace {

constexpr auto kArchitectures = std::to_array<Architecture>({
    {"gemma3", "gemma3", &kGemmaNames, false, translate_gemma3},
    {"gemma4", "gemma4", &kGemmaNames, false, translate_gemma4},
    {"glm4moe", "glm4_moe", &kGlmNames, false, translate_glm4_moe},
    {"gpt-oss", "gpt_oss", &kGptOssNames, false, translate_gpt_oss},
    {"gpt2", "gpt2", &kGpt2Names, false, translate_gpt2},
    {"granite", "granite", &kGraniteNames, true, translate_granite},
    {"granitemoe", "granitemoe", &kGraniteNames, true, translate_granite},
    {"llama", "llama", &kMixtralNames, true, translate_llama},
    {"mistral3", "ministral3", &kLlamaNames, true, translate_mistral3},
    {"phi3", "phi3", &kPhiNames, false, translate_phi3},
    {"qwen2", "qwen2", &kLlamaNames, false, translate_llama},
    {"qwen3", "qwen3", &kLlamaNames, false, translate_llama},
    {"qwen35", "qwen3_5", &kQwenNames, false, translate_qwen3_5},
    {"qwen35moe", "qwen3_5_moe", &kQwenNames, false, translate_qwen3_5},
    {"qwen3moe", "qwen3_moe", &kLlamaNames, false, translate_qwen3_moe},
    {"qwen3next", "qwen3_next", &kQwenNames, false, translate_qwen3_5},
    {"smollm3", "smollm3", &kLlamaNames, true, translate_smollm3},
});

}  // namespace

const Architecture& architecture_of(const Metadata& metadata) {
  if (metadata.text("general.type").value_or("model") != "model") {
    throw metadata.unsupported("general.type", "GGUF files that hold a language model");
  }
  constexpr std::string_view kRotated = "prism.hadamard.version";
  if (metadata.has(kRotated)) throw metadata.unsupported(kRotated, "weights without transforms");
  const std::optional<std::string_view> name = metadata.text("general.architecture");
  std::string known;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.name == name) return architecture;
    known.append(known.empty() ? "" : ", ").append(architecture.name);
  }
  throw metadata.unsupported("general.architecture", known);
}

int required_size(const Metadata& metadata, std::string_view ending) {
  const std::string key = architecture_of(metadata).key(ending);
  const int size = metadata.integer(key).value_or(0);
  if (size == 0) throw metadata.damaged(key, metadata.has(key) ? "is 0" : "is missing");
  return size;
}

int layer_count(const Metadata& metadata) {
  const std::string key = architecture_of(metadata).key("nextn_predict_layers");
  const int layers = required_size(metadata, "block_count") - metadata.integer(key).value_or(0);
  if (layers < 1) throw metadata.damaged(key, "leaves no layer");
  return layers;
}

int head_size(const Metadata& metadata) {
  const bool is_given = metadata.has(architecture_of(metadata).key("attention.key_length"));
  const int size = is_given
                       ? required_size(metadata, "attention.key_length")
                       : required_size(metadata, "embedding_length") / required_size(metadata, "attention.head_count");
  if (size == 0 || size % 2 != 0) {
    throw bad_input("{} gives a head size of {}. Lockstep supports even sizes from 2.", metadata.file(), size);
  }
  return size;
}

}  // namespace lockstep::gguf
