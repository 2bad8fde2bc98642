#include "engine/inference/runtime/speculation/acceptance.h"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

constexpr int kDepths = 3;
constexpr std::array kProbabilityBounds{0.25, 0.5, 0.75, 0.9};

/// What is expected of each kind of guess before any is made, and as how many guesses that counts.
constexpr std::array kHopedRates{0.85, 0.8, 0.75, 0.4, 0.55, 0.75, 0.85, 0.95};
constexpr double kHopedGuesses = 2;

// For each token.
constexpr double kSequenceFading = 0.99;
constexpr double kJobFading = 0.998;

size_t kind_at_depth(int depth) { return std::min(depth, kDepths - 1); }

size_t kind_at_probability(double probability) {
  return kDepths + (std::ranges::upper_bound(kProbabilityBounds, probability) - kProbabilityBounds.begin());
}

}  // namespace

double Acceptance::at_depth(int depth) const { return rate(kind_at_depth(depth)); }

double Acceptance::at_probability(double probability) const { return rate(kind_at_probability(probability)); }

double Acceptance::rate(size_t kind) const {
  const double hoped = job_ != nullptr ? job_->rate(kind) : kHopedRates[kind];
  return (tallies_[kind].hits + hoped * kHopedGuesses) / (tallies_[kind].guesses + kHopedGuesses);
}

void Acceptance::note(int depth, double probability, bool hit) {
  for (const size_t kind : {kind_at_depth(depth), kind_at_probability(probability)}) {
    tallies_[kind].hits += hit ? 1 : 0;
    tallies_[kind].guesses += 1;
  }
  if (job_ != nullptr) job_->note(depth, probability, hit);
}

void Acceptance::fade(int tokens) {
  const double share = std::pow(job_ != nullptr ? kSequenceFading : kJobFading, tokens);
  for (Tally& tally : tallies_) tally = {tally.hits * share, tally.guesses * share};
  if (job_ != nullptr) job_->fade(tokens);
}

}  // namespace lockstep
