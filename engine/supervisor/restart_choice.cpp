#include "engine/supervisor/restart_choice.h"

#include <algorithm>

#include <fmt/core.h>

namespace lockstep {

Suspects find_suspects(const JobPlan& plan, const Verdict& verdict) {
  const bool whole_hosts = verdict.kind == VerdictKind::Unreachable;
  std::vector<bool> left_out(plan.ranks.size());
  Suspects suspects;
  for (const int number : verdict.ranks) {
    if (left_out.at(number)) continue;
    const RankPlan& rank = plan.ranks[number];
    const bool on_gpu = rank.device.kind == DeviceKind::Cuda;
    for (const RankPlan& other : plan.ranks) {
      const bool same_device = on_gpu ? other.device.uuid == rank.device.uuid : other.rank == number;
      if (other.host == rank.host && (whole_hosts || same_device)) left_out[other.rank] = true;
    }
    if (!suspects.devices.empty()) suspects.description += ", ";
    if (whole_hosts) {
      suspects.devices.push_back({rank.host});
      suspects.description += rank.host;
    } else {
      suspects.devices.push_back({rank.host, on_gpu ? rank.device.uuid : ""});
      suspects.description += fmt::format("{} of {}", on_gpu ? label(rank.device) : "one CPU rank", rank.host);
    }
  }
  return std::ranges::count(left_out, false) > 0 ? suspects : Suspects{};
}

}  // namespace lockstep
