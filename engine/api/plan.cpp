#include "engine/api/plan.h"

#include <array>

namespace lockstep {

std::string_view to_string(LinkKind kind) {
  constexpr std::array<std::string_view, 5> kNames{"NVLink", "PCIe", "host memory", "loopback", "network"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string_view to_string(Tuning tuning) { return tuning == Tuning::Latency ? "latency" : "throughput"; }

}  // namespace lockstep
