#pragma once

#include <array>

namespace lockstep::test {

/// The fixtures that hold a tiny checkpoint of each model family. Token ids below 200 suit them all.
inline constexpr std::array kFamilies{"gpt2",  "gpt-neo", "gpt-j", "opt",  "opt-350m-layout",
                                      "llama", "mistral", "qwen2", "qwen3"};

}  // namespace lockstep::test
