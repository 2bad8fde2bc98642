#pragma once

#include <vector>

#include <fmt/core.h>

#include "engine/inference/model/description.h"
#include "engine/inference/planner/planner.h"

namespace lockstep::test {

inline constexpr int64_t kGiB = int64_t{1} << 30;

/// Plans for hosts with these numbers of 24 GiB cards.
inline JobPlan plan_on(const char* config, const std::vector<int>& gpus_of_hosts, const PlanOptions& options = {},
                       int64_t host_free_bytes = 0) {
  DeviceInfo gpu{.kind = DeviceKind::Cuda, .free_bytes = 24 * kGiB, .host_free_bytes = host_free_bytes};
  std::vector<Placement> placements;
  for (size_t host = 0; host < gpus_of_hosts.size(); ++host) {
    for (gpu.index = 0; gpu.index < gpus_of_hosts[host]; ++gpu.index) {
      placements.push_back({fmt::format("host-{}", host), gpu});
    }
  }
  return make_plan(describe_config(config), placements, options);
}

inline constexpr LinkRates kGigabit{150e-6, 117e6};
inline constexpr LinkRates kTenGigabit{60e-6, 1.1e9};

/// Hosts with these numbers of 24 GiB cards like the RTX 3090, which gather through host memory, as a launch would have
/// measured them.
inline std::vector<Placement> measured_cards(const std::vector<int>& gpus_of_hosts, LinkRates network) {
  const RankRates rates{{820e9, 1400e9, 33e12}, {8e-6, 6e9}, network};
  std::vector<Placement> placements;
  for (size_t host = 0; host < gpus_of_hosts.size(); ++host) {
    for (int gpu = 0; gpu < gpus_of_hosts[host]; ++gpu) {
      const DeviceInfo card{
          .kind = DeviceKind::Cuda, .index = gpu, .free_bytes = 24 * kGiB, .peer_link = LinkKind::HostMemory};
      placements.push_back({fmt::format("host-{}", host), card, rates});
    }
  }
  return placements;
}

}  // namespace lockstep::test
