#pragma once

#include <cstdint>

namespace lockstep {

using TokenId = int32_t;

struct TokenBias {
  TokenId token = 0;
  double bias = 0;  ///< Added to its logit.
};

}  // namespace lockstep
