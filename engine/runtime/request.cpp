#include "engine/runtime/request.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace lockstep {
namespace {

constexpr int kMaxSequences = 1024;
constexpr size_t kMaxStopStrings = 64;

template <typename T, typename Accepts>
void check(std::optional<T> value, std::string_view option, std::string_view expected, Accepts accepts) {
  if (value && !accepts(*value)) throw bad_input("{} must be {}, not {}.", option, expected, *value);
}

}  // namespace

void validate(const GenerationOptions& options) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  const auto positive = [](double value) { return value > 0 && value <= kLargest; };
  const auto from_zero = [](double value) { return value >= 0 && value <= kLargest; };
  const auto probability = [](double value) { return value >= 0 && value <= 1; };
  check(options.max_new_tokens, "max-new-tokens", "at least 1", positive);
  check(options.max_length, "max-length", "at least 1", positive);
  check(options.min_new_tokens, "min-new-tokens", "at least 0", from_zero);
  check(options.min_length, "min-length", "at least 0", from_zero);
  check(options.temperature, "temperature", "0 (greedy) or above", from_zero);
  check(options.top_k, "top-k", "0 (off) or above", from_zero);
  check(options.top_p, "top-p", "from 0 to 1", probability);
  check(options.min_p, "min-p", "from 0 to 1", probability);
  check(options.repetition_penalty, "repetition-penalty", "above 0", positive);
  const auto finite = [](double value) { return std::abs(value) <= kLargest; };
  check<double>(options.presence_penalty, "The presence penalty", "finite", finite);
  check<double>(options.frequency_penalty, "The frequency penalty", "finite", finite);
  for (const TokenBias& entry : options.logit_bias) check<double>(entry.bias, "A logit's bias", "finite", finite);
  check(options.top_logprobs, "The number of top log-probabilities", fmt::format("from 0 to {}", kMaxTopLogprobs),
        [](int count) { return count >= 0 && count <= kMaxTopLogprobs; });
  if (options.sequences < 1 || options.sequences > kMaxSequences) {
    throw bad_input("num-return-sequences must be from 1 to {}, not {}.", kMaxSequences, options.sequences);
  }
  if (options.stop.size() > kMaxStopStrings) throw bad_input("A request may have {} stop strings.", kMaxStopStrings);
  if (std::ranges::any_of(options.stop, &std::string::empty)) throw bad_input("A stop string cannot be empty.");
}

std::string_view to_string(FinishReason reason) {
  if (reason == FinishReason::Stop) return "stop";
  return reason == FinishReason::Length ? "length" : "cancelled";
}

}  // namespace lockstep
