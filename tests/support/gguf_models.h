#pragma once

#include <array>
#include <string>

namespace lockstep::test {

/// The first files of the tiny GGUF models among the fixtures. Between them they have every architecture and type, and
/// they mix types within a layer. Token ids below 200 suit them all, and each has three layers.
inline constexpr std::array kGgufModels{"gguf/llama.gguf", "gguf/granite.gguf", "gguf/qwen2-00001-of-00003.gguf",
                                        "gguf/qwen3.gguf", "gguf/gpt2.gguf"};

/// Newer families as llama.cpp's converter writes them, in Q8_0. Each has a reference beside it, ending in ".json".
inline constexpr std::array kConvertedModels{
    "converted/granitemoe.gguf",  "converted/qwen3-moe.gguf",    "converted/mixtral.gguf", "converted/qwen3.5.gguf",
    "converted/qwen3.5-moe.gguf", "converted/qwen3-next.gguf",   "converted/gemma3.gguf",  "converted/gemma4.gguf",
    "converted/gemma4-moe.gguf",  "converted/gemma4-small.gguf", "converted/gpt-oss.gguf", "converted/mistral3.gguf",
    "converted/phi3.gguf",        "converted/smollm3.gguf",      "converted/glm4-moe.gguf"};

inline std::string gguf_architecture(const std::string& model) {
  const size_t start = model.find('/') + 1;
  return model.substr(start, model.find_first_of("-.") - start);
}

/// The fixture with a model's reference values.
inline std::string gguf_reference(const std::string& model) { return "gguf/" + gguf_architecture(model) + ".json"; }

/// Names a test's cases after their architectures.
struct GgufName {
  std::string operator()(const auto& info) const { return gguf_architecture(info.param); }
};

}  // namespace lockstep::test
