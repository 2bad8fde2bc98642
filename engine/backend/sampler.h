#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/backend/batch.h"

namespace lockstep {

struct TokenBias {
  TokenId token = 0;
  double bias = 0;  ///< Added to its logit.
};

struct Sampling {
  double temperature = 0;  ///< 0 is greedy, and turns the three filters off.
  int top_k = 0;
  double top_p = 1;
  double min_p = 0;
  double repetition_penalty = 1;
  double presence_penalty = 0;
  double frequency_penalty = 0;
  std::vector<TokenBias> logit_bias;
  bool top_p_first = false;  ///< Top-p sees every token, and at temperature 1.

  /// The largest logit wins as it is.
  bool is_plain_greedy() const {
    return temperature == 0 && repetition_penalty == 1 && presence_penalty == 0 && frequency_penalty == 0 &&
           logit_bias.empty();
  }
};

/// The arguments of choose_token(), for one row of a step's logits.
struct TokenChoice {
  int row = 0;
  const Sampling* sampling = nullptr;
  std::span<const TokenId> seen;
  size_t prompt_length = 0;
  std::span<const TokenId> forbidden;
  double draw = 0;
};

struct ChosenToken {
  TokenId token = 0;
  float logit = 0;  ///< The model's own.
};

/// A number in [0, 1) that depends on nothing else, so a sequence's text does not depend on its company.
double random_draw(uint64_t seed, int sequence, int position);

/// Chooses from finite logits, in transformers' order: the repetition penalty on tokens `seen`, the other penalties on
/// those after the first `prompt_length`, the bias, the `forbidden` tokens, temperature, top-k, top-p, min-p.
TokenId choose_token(std::span<const float> logits, const Sampling& sampling, std::span<const TokenId> seen,
                     std::span<const TokenId> forbidden, double draw, size_t prompt_length = 0);

/// The tokens with the largest logits, in falling order. Of equals, the lower id comes first.
std::vector<TokenId> likeliest_tokens(std::span<const float> logits, int count);

}  // namespace lockstep
