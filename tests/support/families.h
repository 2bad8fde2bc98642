#pragma once

#include <algorithm>
#include <array>
#include <string>

namespace lockstep::test {

/// The fixtures that hold a tiny checkpoint of each model family. Token ids below 200 suit them all, and each has at
/// least three layers. Add to the end, since the exactness tests take their seeds from the order.
inline constexpr std::array kFamilies{
    "gpt2",      "gpt-neo",    "gpt-j",        "opt",         "opt-350m-layout",  "llama",
    "mistral",   "qwen2",      "qwen3",        "granite",     "granite-defaults", "granitemoe",
    "qwen3-moe", "mixtral",    "qwen3.5",      "qwen3.5-moe", "qwen3-next",       "gemma3",
    "gemma4",    "gemma4-moe", "gemma4-small", "gpt-oss",     "mistral3",         "ministral",
    "phi3",      "smollm3",    "glm4-moe"};

/// Those for which "adapters" has a LoRA adapter of the same name.
inline constexpr std::array kAdaptedFamilies{"granite", "mistral", "gpt2", "opt-350m-layout"};

/// Names a test's cases after their fixtures.
struct FamilyName {
  std::string operator()(const auto& info) const {
    std::string name = info.param;
    std::ranges::replace_if(name, [](char letter) { return letter == '-' || letter == '/' || letter == '.'; }, '_');
    return name;
  }
};

}  // namespace lockstep::test
