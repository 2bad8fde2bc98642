#include "engine/runtime/sampler.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <limits>
#include <map>
#include <numeric>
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

void shift(std::vector<float>& scores, const Sampling& sampling, std::span<const TokenId> answer) {
  const auto add = [&](TokenId token, double amount) {
    scores[token] = static_cast<float>(std::clamp<double>(scores[token] + amount, -kLargest, kLargest));
  };
  if (sampling.presence_penalty != 0 || sampling.frequency_penalty != 0) {
    std::map<TokenId, int> counts;
    for (const TokenId token : answer) ++counts[token];
    for (const auto& [token, count] : counts)
      add(token, -sampling.presence_penalty - count * sampling.frequency_penalty);
  }
  for (const auto& [token, bias] : sampling.logit_bias) add(token, bias);
}

/// The tokens that score `lowest` or more.
std::vector<Candidate> weigh(const std::vector<float>& scores, float best, float lowest, double temperature) {
  std::vector<Candidate> candidates;
  candidates.reserve(scores.size());
  for (TokenId token = 0; token < static_cast<TokenId>(scores.size()); ++token) {
    if (scores[token] >= lowest)
      candidates.push_back({token, exact::exp((double{scores[token]} - best) / temperature)});
  }
  return candidates;
}

// Ties with the k-th score survive.
float lowest_of_top(const std::vector<float>& scores, int k) {
  if (k == 0 || k >= static_cast<int>(scores.size())) return -kLargest;
  std::vector<float> top(k);
  std::ranges::partial_sort_copy(scores, top, std::greater{});
  return std::max(top.back(), -kLargest);
}

/// Sorting a whole vocabulary would take longer than a step. So the weights are added up in narrow bins, and only the
/// bin in which the nucleus ends is sorted.
void keep_nucleus(std::vector<Candidate>& candidates, double top_p) {
  constexpr uint64_t kBins = 4096;  // 64 for each halving
  const auto bin_of = [](const Candidate& candidate) {
    return std::min(kBins - 1, (std::bit_cast<uint64_t>(1.0) - std::bit_cast<uint64_t>(candidate.weight)) >> 46);
  };
  const auto outranks = [](const Candidate& a, const Candidate& b) {
    return a.weight != b.weight ? a.weight > b.weight : a.token < b.token;
  };

  std::vector<double> masses(kBins);
  for (const Candidate& candidate : candidates) masses[bin_of(candidate)] += candidate.weight;
  double missing = top_p * std::accumulate(masses.begin(), masses.end(), 0.0);
  uint64_t last_bin = 0;
  while (last_bin < kBins && masses[last_bin] < missing) missing -= masses[last_bin++];

  std::vector<Candidate> edge;
  std::ranges::copy_if(candidates, std::back_inserter(edge),
                       [&](const Candidate& candidate) { return bin_of(candidate) == last_bin; });
  std::ranges::sort(edge, outranks);
  for (const Candidate& last : edge) {
    missing -= last.weight;
    if (missing > 0 && &last != &edge.back()) continue;
    std::erase_if(candidates, [&](const Candidate& candidate) { return outranks(last, candidate); });
    return;
  }
}

std::vector<Candidate> filter(const std::vector<float>& scores, float best, const Sampling& sampling) {
  const float lowest = lowest_of_top(scores, sampling.top_k);
  if (sampling.top_p == 1 || !sampling.top_p_first) {
    std::vector<Candidate> candidates = weigh(scores, best, lowest, sampling.temperature);
    if (sampling.top_p < 1) keep_nucleus(candidates, sampling.top_p);
    return candidates;
  }
  std::vector<Candidate> candidates = weigh(scores, best, -kLargest, 1);
  keep_nucleus(candidates, sampling.top_p);
  std::erase_if(candidates, [&](const Candidate& candidate) { return scores[candidate.token] < lowest; });
  for (auto& [token, weight] : candidates) weight = exact::exp((double{scores[token]} - best) / sampling.temperature);
  return candidates;
}

}  // namespace

double random_draw(uint64_t seed, int sequence, int position) {
  return static_cast<double>(hash_combine(hash_combine(seed, sequence), position) >> 11) * 0x1p-53;
}

TokenId choose_token(std::span<const float> logits, const Sampling& sampling, std::span<const TokenId> seen,
                     std::span<const TokenId> forbidden, double draw, size_t prompt_length) {
  std::vector<float> scores = penalized(logits, static_cast<float>(sampling.repetition_penalty), seen);
  shift(scores, sampling, seen.subspan(prompt_length));
  for (const TokenId token : forbidden) scores[token] = -std::numeric_limits<float>::infinity();
  const auto best = static_cast<TokenId>(std::ranges::max_element(scores) - scores.begin());
  if (sampling.temperature == 0 || scores[best] < -kLargest) return best;

  std::vector<Candidate> candidates = filter(scores, scores[best], sampling);
  std::erase_if(candidates,
                [&](const Candidate& candidate) { return candidate.weight < sampling.min_p || candidate.weight == 0; });

  double remaining = draw * total_weight(candidates);
  for (const Candidate& candidate : candidates) {
    remaining -= candidate.weight;
    if (remaining < 0) return candidate.token;
  }
  return candidates.back().token;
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
