#pragma once

#include <cstdint>
#include <span>

#include "engine/inference/backend/batch.h"

namespace lockstep {

/// A row of logits is reduced in parts of this many columns.
inline constexpr int kLogitPartColumns = 8192;

struct LogitPart {
  uint64_t digest = 0;  ///< The sum of digest_term().
  float maximum = 0;
  float exp_sum = 0;       ///< The sum of exp(logit - maximum).
  TokenId best_token = 0;  ///< The first that has the maximum.
  uint32_t finite = 1;
};

/// All that greedy decoding needs of a row, so that the row itself can stay on the device.
struct LogitSummary {
  uint64_t digest = 0;
  TokenId best_token = 0;
  float best_logit = 0;
  double log_sum_exp = 0;
  bool finite = true;  ///< If not, only the digest has a meaning.
};

/// Merges a row's parts, in order.
LogitSummary merge_parts(std::span<const LogitPart> parts);

}  // namespace lockstep
