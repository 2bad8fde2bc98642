#include "engine/serving/verdict_json.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace lockstep {

nlohmann::ordered_json verdict_fields(const Verdict& verdict) {
  using Ordered = nlohmann::ordered_json;
  const auto or_null = [](const std::optional<int64_t>& value) { return value ? Ordered(*value) : Ordered(); };
  Ordered fields{
      {"kind", to_string(verdict.kind)}, {"ranks", verdict.ranks},
      {"step", or_null(verdict.step)},   {"site", verdict.site ? Ordered(to_string(*verdict.site)) : Ordered()},
      {"message", verdict.message},      {"collective", or_null(verdict.collective)},
      {"waiting", verdict.waiting},      {"evidence", verdict.evidence},
      {"advice", verdict.advice}};
  if (const std::optional<Doubt>& doubt = verdict.doubt) {
    Ordered digests = Ordered::array();
    for (const uint64_t digest : doubt->digests) digests.push_back(fmt::format("{:016x}", digest));
    fields["in_doubt"] = {{"since", doubt->since}, {"answers", doubt->answers}, {"logits_digests", digests}};
  }
  return fields;
}

}  // namespace lockstep
