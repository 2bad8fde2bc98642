#pragma once

#include <cstdint>
#include <cstring>

#include "engine/inference/backend/matrix.h"

namespace lockstep {

inline constexpr int kMaxExperts = 1024;

/// Of one token, a shared expert included.
inline constexpr int kMaxChoices = 32;

/// How the router's logits weigh the experts that are chosen.
enum class RoutingRule : uint8_t {
  SoftmaxOfChosen,
  SoftmaxOfAll,
  Sigmoid,
  SigmoidNormalised,  ///< Divided by their sum.
};

enum class SharedExpert : uint8_t {
  None,
  Plain,  ///< With a weight of 1.
  Gated,  ///< Weighed by the sigmoid of one more logit.
};

/// Which experts each row of a step goes to. Row r has the `choices()` pairs from r * choices() on: its experts from
/// the best score down, with ties to the lower index, and then the shared expert, which has the number `routed`.
struct Routing {
  int routed = 0;
  int chosen = 0;  ///< Of the routed experts.
  SharedExpert shared = SharedExpert::None;
  RoutingRule rule = RoutingRule::SoftmaxOfChosen;
  float scale = 1;  ///< Multiplies the routed experts' weights.

  MatrixView choice_bias;    ///< [1][routed] float32, or none. It adds to a sigmoid for the choice, not for the weight.
  MatrixView expert_scales;  ///< Likewise. Each multiplies its expert's weight.

  /// Of bytes() for `max_rows`, zero at first, in the back end's own order.
  void* memory = nullptr;
  int max_rows = 0;

  LOCKSTEP_HOST_DEVICE int experts() const { return routed + (shared != SharedExpert::None ? 1 : 0); }
  LOCKSTEP_HOST_DEVICE int choices() const { return chosen + (shared != SharedExpert::None ? 1 : 0); }
  LOCKSTEP_HOST_DEVICE bool uses_sigmoid() const { return rule >= RoutingRule::Sigmoid; }

  /// From a chosen expert's sigmoid or exponential, and the sum of those that the rule names.
  LOCKSTEP_HOST_DEVICE float weight(float score, float total) const {
    return (rule == RoutingRule::Sigmoid ? score : score / (total + 1e-20F)) * scale;
  }

  /// Each pair's weight, each expert's list of pairs, and a table of the work that those make.
  int64_t bytes() const { return int64_t{4} * (int64_t{max_rows} * (experts() + 5 * choices()) + 5 * experts() + 16); }
};

/// Rises with the score, and is never 0. NaN is highest, so that it is chosen and reaches the output.
LOCKSTEP_HOST_DEVICE inline uint32_t routing_key(float score) {
  constexpr uint32_t kSign = 0x80000000;
  constexpr uint32_t kInfinity = 0x7F800000;
  uint32_t bits = 0;
  std::memcpy(&bits, &score, sizeof bits);
  if ((bits & ~kSign) > kInfinity) return ~0U;
  return bits > kSign ? ~bits : bits | kSign;
}

}  // namespace lockstep
