#include "engine/serving/verdict_json.h"

#include <nlohmann/json.hpp>

namespace lockstep {

nlohmann::ordered_json verdict_fields(const Verdict& verdict) {
  using Ordered = nlohmann::ordered_json;
  const auto or_null = [](const std::optional<int64_t>& value) { return value ? Ordered(*value) : Ordered(); };
  return {{"kind", to_string(verdict.kind)}, {"ranks", verdict.ranks},
          {"step", or_null(verdict.step)},   {"site", verdict.site ? Ordered(to_string(*verdict.site)) : Ordered()},
          {"message", verdict.message},      {"collective", or_null(verdict.collective)},
          {"waiting", verdict.waiting},      {"evidence", verdict.evidence},
          {"advice", verdict.advice}};
}

}  // namespace lockstep
