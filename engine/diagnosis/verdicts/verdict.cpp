#include "engine/diagnosis/verdicts/verdict.h"

#include <array>

namespace lockstep {

std::string_view to_string(VerdictKind kind) {
  constexpr std::array kNames{"stalled",     "mismatch", "transport", "exited",
                              "unreachable", "diverged", "nonfinite", "slow"};
  return kNames.at(static_cast<size_t>(kind));
}

bool may_clear(VerdictKind kind) {
  return kind != VerdictKind::Mismatch && kind != VerdictKind::Exited && kind != VerdictKind::Diverged;
}

}  // namespace lockstep
