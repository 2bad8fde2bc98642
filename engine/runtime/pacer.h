#pragma once

#include <algorithm>
#include <chrono>

#include "engine/backend/batch.h"

namespace lockstep {

/// Sizes the chunks of prompts that share a step with decoding sequences, from how long such steps have taken, so that
/// a long prompt does not make running answers stutter.
class Pacer {
 public:
  using Seconds = std::chrono::duration<double>;

  int tokens() const { return tokens_; }

  void observe_decode_step(Seconds time) { decode_time_ = time; }

  /// The step also read this many tokens of prompts.
  void observe_mixed_step(int prompt_tokens, Seconds time) {
    // On a slow device a plain decode step is already over the budget, and prompts must still get somewhere.
    const double room = std::max(kBudget, 3 * decode_time_) / time;
    if (room >= 1 && prompt_tokens < tokens_) return;  // says nothing about a full chunk
    const double tokens = prompt_tokens * std::min(room, kMostGrowth);
    tokens_ = std::max(kPageTokens, static_cast<int>(tokens));
  }

 private:
  static constexpr Seconds kBudget{0.035};
  static constexpr double kMostGrowth = 1.5;

  int tokens_ = 256;
  Seconds decode_time_{0};
};

}  // namespace lockstep
