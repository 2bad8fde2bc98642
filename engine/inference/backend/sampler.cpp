#include "engine/inference/backend/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>
#include <vector>

#include "engine/base/hash.h"
#include "engine/inference/backend/token_weights.h"

namespace lockstep {
namespace {

constexpr float kLargest = std::numeric_limits<float>::max();

void apply(const LogitEdits& edits, float penalty, std::vector<float>& scores) {
  for (const TokenId token : edits.penalized) {
    if (token >= std::ssize(scores)) break;
    float& score = scores[token];
    score = std::clamp(score < 0 ? score * penalty : score / penalty, -kLargest, kLargest);
  }
  for (const auto& [token, amount] : edits.shifts) {
    if (token >= std::ssize(scores)) break;
    const double score = scores[token] + amount;
    scores[token] = static_cast<float>(std::isinf(amount) ? amount : std::clamp<double>(score, -kLargest, kLargest));
  }
  for (TokenId token = 0; !edits.mask.empty() && token < std::ssize(scores); ++token) {
    if (!allows(edits.mask, token)) scores[token] = -std::numeric_limits<float>::infinity();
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

void LogitEdits::shift(TokenId token, double amount) {
  const auto place = std::ranges::lower_bound(shifts, token, {}, &ScoreShift::token);
  if (place != shifts.end() && place->token == token) {
    place->amount += amount;
  } else {
    shifts.insert(place, {token, amount});
  }
}

double random_draw(uint64_t seed, int sequence, int position) {
  return static_cast<double>(hash_combine(hash_combine(seed, sequence), position) >> 11) * 0x1p-53;
}

TokenId choose_token(std::span<const float> logits, const Sampling& sampling, const LogitEdits& edits, double draw) {
  // Kept between tokens: fresh memory of a vocabulary's size costs more than the arithmetic on it.
  thread_local std::vector<float> scores;
  thread_local std::vector<float> weights;
  scores.assign(logits.begin(), logits.end());
  apply(edits, static_cast<float>(sampling.repetition_penalty), scores);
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

std::vector<ChosenToken> top_logits(std::span<const float> logits, int count) {
  const auto size = static_cast<TokenId>(logits.size());
  std::vector<TokenId> tokens(std::min(count, size));
  std::ranges::partial_sort_copy(std::views::iota(0, size), tokens, [&](TokenId a, TokenId b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  });
  std::vector<ChosenToken> top;
  for (const TokenId token : tokens) top.push_back({token, logits[token]});
  return top;
}

}  // namespace lockstep
