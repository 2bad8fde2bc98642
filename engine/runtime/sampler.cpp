#include "engine/runtime/sampler.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <vector>

#include "engine/base/exact_math.h"
#include "engine/base/hash.h"

namespace lockstep {
namespace {

constexpr float kLargest = std::numeric_limits<float>::max();

struct Candidate {
  TokenId token;
  double weight;  // 1 for the likeliest
};

double total_weight(const std::vector<Candidate>& candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

std::vector<float> penalized(std::span<const float> logits, float penalty, std::span<const TokenId> seen) {
  std::vector<float> scores(logits.begin(), logits.end());
  if (penalty == 1) return scores;
  for (const TokenId token : seen) {
    const float logit = logits[token];
    scores[token] = std::clamp(logit < 0 ? logit * penalty : logit / penalty, -kLargest, kLargest);
  }
  return scores;
}

// Ties with the k-th score survive.
float lowest_of_top(const std::vector<float>& scores, int k) {
  if (k == 0 || k >= static_cast<int>(scores.size())) return -kLargest;
  std::vector<float> top(k);
  std::ranges::partial_sort_copy(scores, top, std::greater{});
  return std::max(top.back(), -kLargest);
}

void keep_nucleus(std::vector<Candidate>& candidates, double top_p) {
  const double total = total_weight(candidates);
  // Tokens this light cannot reach the nucleus even together, and dropping them first keeps the sort short.
  const double negligible = std::min(1.0, (1 - top_p) * total / static_cast<double>(candidates.size()));
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < negligible; });
  std::ranges::stable_sort(candidates, std::greater{}, &Candidate::weight);
  size_t kept = 1;
  for (double mass = candidates.front().weight; kept < candidates.size() && mass < top_p * total; ++kept) {
    mass += candidates[kept].weight;
  }
  candidates.resize(kept);
}

}  // namespace

double random_draw(uint64_t seed, int sequence, int position) {
  return static_cast<double>(hash_combine(hash_combine(seed, sequence), position) >> 11) * 0x1p-53;
}

TokenId choose_token(std::span<const float> logits, const Sampling& sampling, std::span<const TokenId> seen,
                     std::span<const TokenId> forbidden, double draw) {
  std::vector<float> scores = penalized(logits, static_cast<float>(sampling.repetition_penalty), seen);
  for (const TokenId token : forbidden) scores[token] = -std::numeric_limits<float>::infinity();
  const auto best = static_cast<TokenId>(std::ranges::max_element(scores) - scores.begin());
  if (sampling.temperature == 0 || scores[best] < -kLargest) return best;

  const float lowest = lowest_of_top(scores, sampling.top_k);
  std::vector<Candidate> candidates;
  for (TokenId token = 0; token < static_cast<TokenId>(scores.size()); ++token) {
    if (scores[token] < lowest) continue;
    candidates.push_back({token, exact::exp((double{scores[token]} - scores[best]) / sampling.temperature)});
  }
  if (sampling.top_p < 1) keep_nucleus(candidates, sampling.top_p);
  std::erase_if(candidates,
                [&](const Candidate& candidate) { return candidate.weight < sampling.min_p || candidate.weight == 0; });

  double remaining = draw * total_weight(candidates);
  for (const Candidate& candidate : candidates) {
    remaining -= candidate.weight;
    if (remaining < 0) return candidate.token;
  }
  return candidates.back().token;
}

}  // namespace lockstep
