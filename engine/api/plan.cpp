#include "engine/api/plan.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "engine/base/error.h"

namespace lockstep {

int64_t RankPlan::weights_read(int64_t tokens) const {
  const double share = 1 - std::pow(1 - reads.expert_share, static_cast<double>(tokens));
  return decode_bytes + std::llround(static_cast<double>(reads.expert_bytes) * (share - reads.expert_share));
}

int64_t RankPlan::cache_read(int64_t context) const {
  return reads.token_bytes * context + reads.window_token_bytes * std::min<int64_t>(context, reads.window) +
         2 * reads.state_bytes;
}

std::string introduce(const RankPlan& rank) {
  return fmt::format("Rank {} ({}, {})", rank.rank, rank.host, label(rank.device));
}

std::string_view to_string(LinkKind kind) {
  constexpr std::array<std::string_view, 5> kNames{"NVLink", "PCIe", "host memory", "loopback", "network"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string_view to_string(DraftKind kind) {
  constexpr std::array<std::string_view, 5> kNames{"none", "lookup", "mtp", "model", "auto"};
  return kNames.at(static_cast<size_t>(kind));
}

DraftKind parse_draft_kind(std::string_view name) {
  for (const DraftKind each : {DraftKind::Auto, DraftKind::None, DraftKind::Lookup, DraftKind::Mtp}) {
    if (name == to_string(each)) return each;
  }
  throw bad_input("There is no kind of draft '{}'. Choose auto, none, lookup or mtp; --draft-model names a model.",
                  name);
}

std::string_view to_string(Quantisation quantisation) {
  constexpr std::array<std::string_view, 4> kNames{"auto", "int8", "int4", "fp8"};
  return kNames.at(static_cast<size_t>(quantisation));
}

Quantisation parse_quantisation(std::string_view name) {
  for (const Quantisation each : {Quantisation::None, Quantisation::Int8, Quantisation::Int4, Quantisation::Fp8}) {
    if (name == to_string(each)) return each;
  }
  throw bad_input("Weights cannot be kept as '{}'. Choose auto, int8, fp8 or int4; --dtype sets the number type.",
                  name);
}

bool JobPlan::is_measured() const {
  return std::ranges::all_of(ranks, [](const RankPlan& rank) { return rank.rates.device.bytes_per_second > 0; });
}

bool JobPlan::has_stage_across_hosts() const {
  return std::ranges::any_of(stages, [&](const StagePlan& stage) { return spans_hosts(stage.ranks); });
}

bool JobPlan::is_in_clear() const { return std::ranges::any_of(links, &LinkPlan::is_in_clear); }

std::string JobPlan::weights_name() const {
  if (!quantised_modules.empty()) return common_names(quantised_modules);
  return std::string(is_quantised() ? to_string(engine.quantisation) : to_string(type));
}

int JobPlan::weight_bits() const {
  if (engine.quantisation != Quantisation::None) return engine.quantisation == Quantisation::Int4 ? 4 : 8;
  int bits = 8 * size_of(type);
  for (const QuantisedModule& module : quantised_modules) bits = std::min(bits, bits_of(module.format.code));
  return bits;
}

std::string_view to_string(Tuning tuning) { return tuning == Tuning::Latency ? "latency" : "throughput"; }

}  // namespace lockstep
