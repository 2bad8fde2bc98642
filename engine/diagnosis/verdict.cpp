#include "engine/diagnosis/verdict.h"

#include <array>

namespace lockstep {

std::string_view to_string(VerdictKind kind) {
  constexpr std::array kNames{"stalled",     "mismatch", "transport", "exited",
                              "unreachable", "diverged", "nonfinite", "slow"};
  return kNames.at(static_cast<size_t>(kind));
}

}  // namespace lockstep
