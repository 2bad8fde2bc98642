#pragma once

#include <cstdint>
#include <span>

#include "engine/backend/batch.h"

namespace lockstep {

struct Sampling {
  double temperature = 0;  ///< 0 is greedy, and turns the three filters off.
  int top_k = 0;
  double top_p = 1;
  double min_p = 0;
  double repetition_penalty = 1;

  /// The largest logit wins as it is.
  bool is_plain_greedy() const { return temperature == 0 && repetition_penalty == 1; }
};

/// A number in [0, 1) that depends on nothing else, so a sequence's text does not depend on its company.
double random_draw(uint64_t seed, int sequence, int position);

/// Chooses from finite logits, in transformers' order: the penalty on tokens `seen`, the `forbidden` tokens,
/// temperature, top-k, top-p, min-p.
TokenId choose_token(std::span<const float> logits, const Sampling& sampling, std::span<const TokenId> seen,
                     std::span<const TokenId> forbidden, double draw);

}  // namespace lockstep
