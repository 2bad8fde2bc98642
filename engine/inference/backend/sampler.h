#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "engine/inference/backend/batch.h"
#include "engine/inference/backend/token_mask.h"

namespace lockstep {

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

struct ScoreShift {
  TokenId token = 0;
  double amount = 0;  ///< Minus infinity rules the token out.
};

/// What is done to a row of logits before the filters. Both lists are sorted by token, and hold each once.
struct LogitEdits {
  std::vector<TokenId> penalized;  ///< By the repetition penalty, which comes first.
  std::vector<ScoreShift> shifts;

  /// If not empty, a bit for each logit, as in a TokenMask. A back end reads it in place, so for one it must lie in
  /// memory from Backend::allocate_host.
  std::span<const uint32_t> mask;

  void shift(TokenId token, double amount);
  void ban(TokenId token) { shift(token, -std::numeric_limits<double>::infinity()); }
  bool is_shifted(TokenId token) const { return std::ranges::binary_search(shifts, token, {}, &ScoreShift::token); }
};

/// The arguments of choose_token(), for one row of a step's logits.
struct TokenChoice {
  int row = 0;
  const Sampling* sampling = nullptr;
  LogitEdits edits;
  double draw = 0;
};

struct ChosenToken {
  TokenId token = 0;
  float logit = 0;  ///< The model's own.

  bool operator==(const ChosenToken&) const = default;
};

/// A number in [0, 1) that depends on nothing else, so a sequence's text does not depend on its company.
double random_draw(uint64_t seed, int sequence, int position);

/// Chooses from finite logits, in transformers' order: the edits, temperature, top-k, top-p, min-p. Edits of tokens
/// beyond the logits are skipped.
TokenId choose_token(std::span<const float> logits, const Sampling& sampling, const LogitEdits& edits, double draw);

/// The largest logits, in falling order. Of equals, the lower id comes first.
std::vector<ChosenToken> top_logits(std::span<const float> logits, int count);

}  // namespace lockstep
