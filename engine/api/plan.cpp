#include "engine/api/plan.h"

#include <array>

#include "engine/base/error.h"

namespace lockstep {

std::string introduce(const RankPlan& rank) {
  return fmt::format("Rank {} ({}, {})", rank.rank, rank.host, label(rank.device));
}

std::string_view to_string(LinkKind kind) {
  constexpr std::array<std::string_view, 5> kNames{"NVLink", "PCIe", "host memory", "loopback", "network"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string_view to_string(Quantisation quantisation) { return quantisation == Quantisation::Int8 ? "int8" : "auto"; }

Quantisation parse_quantisation(std::string_view name) {
  for (const Quantisation each : {Quantisation::None, Quantisation::Int8}) {
    if (name == to_string(each)) return each;
  }
  throw bad_input("Weights cannot be kept as '{}'. Choose auto or int8; --dtype sets the number type.", name);
}

std::string_view to_string(Tuning tuning) { return tuning == Tuning::Latency ? "latency" : "throughput"; }

}  // namespace lockstep
