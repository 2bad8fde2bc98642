#pragma once

#include <span>

#include "engine/diagnosis/selftest/selftest.h"

namespace lockstep::selftest {

/// One layer of made-up experts.
struct ExpertCase {
  Routing routing;  ///< Without its vectors and memory. `max_rows` are computed.
  int inputs = 0;
  int outputs = 0;
  Activation activation = Activation::None;  ///< With any other, the experts are gated and have biases.
  QuantFormat format;
};

/// A few that every device should pass.
std::vector<ExpertCase> usual_expert_cases();

std::vector<Check> check_experts(const BackendMaker& make_backend, DeviceKind device, DType type,
                                 std::span<const ExpertCase> cases);

}  // namespace lockstep::selftest
