#include "engine/diagnosis/verdicts/verdict.h"

#include <array>

#include <fmt/format.h>

#include "engine/base/units.h"

namespace lockstep {

const VerdictMeaning& meaning_of(VerdictKind kind) {
  using enum VerdictMeaning::Effect;
  using enum VerdictMeaning::Suspect;
  using enum VerdictMeaning::Contribution;
  // In the order of VerdictKind.
  static constexpr auto kMeanings = std::to_array<VerdictMeaning>({
      {"stalled", "{who} {has} stalled", Stalls, DeviceOrRequest, None},
      {"mismatch", "{who} {has} mismatched a collective", Breaks, DeviceOrRequest, WrongIfEntered},
      {"transport", "A collective is not getting through", Stalls, Link, None},
      {"exited", "{who} {has} exited", Breaks, DeviceOrRequest, None},
      {"unreachable", "{who} cannot be reached", Stalls, Host, None},
      {"diverged", "{who} {has} diverged", Breaks, Device, Wrong},
      {"nonfinite", "{who} {has} produced NaN or infinity", FailsRequest, Device, Wrong},
      {"decayed", "{who} {has} failed a check of the device", Breaks, Device, None},
      {"slow", "{who} {has} been keeping the others waiting", Warns, Device, None},
  });
  return kMeanings.at(static_cast<size_t>(kind));
}

std::string headline(const Verdict& verdict) {
  const bool many = verdict.ranks.size() > 1;
  const std::string who =
      verdict.ranks.empty() ? "The job" : fmt::format("Rank{} {}", many ? "s" : "", format_ranges(verdict.ranks));
  return fmt::format(fmt::runtime(meaning_of(verdict.kind).headline), fmt::arg("who", who),
                     fmt::arg("has", many ? "have" : "has"));
}

}  // namespace lockstep
