#pragma once

#include <algorithm>
#include <chrono>

namespace lockstep {

/// A step that reads prompts at all may read this many tokens, however slow the device.
inline constexpr int kMinPrefillTokens = 16;

/// Sizes the chunks of prompts that share a step with decoding sequences, so that a long prompt does not make running
/// answers stutter. From all steps it fits a fixed cost, and a cost for each token of a prompt.
class PrefillBudget {
 public:
  using Seconds = std::chrono::duration<double>;

  /// Steps of one size cannot tell the two costs apart, so now and then this is 0.
  int tokens() const {
    if (large_steps_ >= kMostLargeSteps) return 0;
    if (per_token_ == 0) return kFirstChunk;
    // On a slow device a plain decode step is already over the budget, and prompts must still get somewhere.
    const double tokens = (std::max(kBudgetSeconds, 3 * fixed_) - fixed_) / per_token_;
    return static_cast<int>(std::clamp<double>(tokens, kMinPrefillTokens, most_tokens_));
  }

  void observe(int prompt_tokens, Seconds time) {
    const double seconds = time.count();
    const double variable = per_token_ * prompt_tokens;
    if (prompt_tokens == 0 || (variable > 0 && 4 * variable <= fixed_)) {
      approach(fixed_, std::max(seconds - variable, seconds / 2));
      large_steps_ = 0;
    } else {
      approach(per_token_, std::max(seconds - fixed_, seconds / 4) / prompt_tokens);
      large_steps_ = std::min(large_steps_ + 1, kMostLargeSteps);
    }
    most_tokens_ = std::max(most_tokens_, 2 * prompt_tokens);
  }

 private:
  static constexpr double kBudgetSeconds = 0.035;
  static constexpr int kFirstChunk = 256;
  static constexpr int kMostLargeSteps = 16;

  /// Falls quickly and rises slowly, since a step can take long for other reasons, but not short.
  static void approach(double& estimate, double measured) {
    if (estimate == 0 || measured < estimate / 2) {
      estimate = std::max(measured, estimate / 4);
    } else {
      estimate = (estimate + std::min(measured, 3 * estimate)) / 2;
    }
  }

  double fixed_ = 0;  ///< Both in seconds, and 0 until measured.
  double per_token_ = 0;
  int most_tokens_ = kFirstChunk;      ///< The fit is not trusted far beyond what has been seen.
  int large_steps_ = kMostLargeSteps;  ///< Since the fixed cost was last measured.
};

}  // namespace lockstep
