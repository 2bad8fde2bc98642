#include "engine/backend/sampler.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

#include "engine/backend/token_weights.h"
#include "engine/base/hash.h"

namespace lockstep {
namespace {

constexpr float kLargest = std::numeric_limits<float>::max();

void penalize(std::vector<float>& scores, std::span<const float> logits, float penalty, std::span<const TokenId> seen) {
  if (penalty == 1) return;
  for (const TokenId token : seen) {
    const float logit = logits[token];
    scores[token] = std::clamp(logit < 0 ? logit * penalty : logit / penalty, -kLargest, kLargest);
  }
}

// Ties with the k-th score survive.
float lowest_of_top(const std::vector<float>& scores, int k) {
  if (k == 0 || k >= static_cast<int>(scores.size())) return -kLargest;
  std::vector<float> top(k);
  std::ranges::partial_sort_copy(scores, top, std::greater{});
  return std::max(top.back(), -kLargest);
}

}  // namespace

double random_draw(uint64_t seed, int sequence, int position) {
  return static_cast<double>(hash_combine(hash_combine(seed, sequence), position) >> 11) * 0x1p-53;
}

TokenId choose_token(std::span<const float> logits, const Sampling& sampling, std::span<const TokenId> seen,
                     std::span<const TokenId> forbidden, double draw, size_t prompt_length) {
  // Kept between tokens: fresh memory of a vocabulary's size costs more than the arithmetic on it.
  thread_local std::vector<float> scores;
  thread_local std::vector<float> weights;
  scores.assign(logits.begin(), logits.end());
  penalize(scores, logits, static_cast<float>(sampling.repetition_penalty), seen);
  for (const auto& [token, amount] : score_shifts(sampling, seen.subspan(prompt_length))) {
    scores[token] = static_cast<float>(std::clamp<double>(scores[token] + amount, -kLargest, kLargest));
  }
  for (const TokenId token : forbidden) scores[token] = -std::numeric_limits<float>::infinity();
  const float best = highest(scores);
  if (sampling.temperature == 0 || best < -kLargest) {
    return static_cast<TokenId>(std::ranges::find(scores, best) - scores.begin());
  }

  weights.resize(scores.size());
  if (sampling.top_p < 1 && sampling.top_p_first) {
    weigh(scores, {-kLargest, best}, 1, weights);
    keep_nucleus(weights, sampling.top_p);
    for (size_t token = 0; token < scores.size(); ++token) {
      if (weights[token] == 0) scores[token] = -std::numeric_limits<float>::infinity();
    }
  }
  weigh(scores, {lowest_of_top(scores, sampling.top_k), best}, sampling.temperature, weights);
  if (sampling.top_p < 1 && !sampling.top_p_first) keep_nucleus(weights, sampling.top_p);
  if (sampling.min_p > 0) drop_lighter(weights, static_cast<float>(sampling.min_p));
  return pick(weights, draw);
}

std::vector<TokenId> likeliest_tokens(std::span<const float> logits, int count) {
  std::vector<TokenId> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto end = tokens.begin() + std::min<ptrdiff_t>(count, std::ssize(tokens));
  std::partial_sort(tokens.begin(), end, tokens.end(),
                    [&](TokenId a, TokenId b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; });
  return {tokens.begin(), end};
}

}  // namespace lockstep
