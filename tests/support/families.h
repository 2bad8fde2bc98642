#pragma once

#include <array>

namespace lockstep::test {

/// The fixtures that hold a tiny checkpoint of each model family. Token ids below 200 suit them all, and each has at
/// least three layers. Add to the end, since the exactness tests take their seeds from the order.
inline constexpr std::array kFamilies{"gpt2",    "gpt-neo", "gpt-j", "opt",     "opt-350m-layout", "llama",
                                      "mistral", "qwen2",   "qwen3", "granite", "granite-defaults"};

}  // namespace lockstep::test
