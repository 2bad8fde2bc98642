#include "engine/job/launch/rate_cache.h"

#include <algorithm>
#include <cmath>
#include <fstream>

#include <fmt/ranges.h>

#include "engine/base/hash.h"
#include "engine/cluster/protocol/base_fields.h"
#include "engine/inference/planner/rank_shard.h"
#include "engine/job/launch/host_checks.h"
#include "engine/os/files.h"
#include "engine/os/folders.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::hours kRatesLast{7 * 24};

fs::path rates_file(const std::string& subject) {
  uint64_t hash = 0;
  for (const unsigned char letter : LOCKSTEP_VERSION + subject) hash = hash_combine(hash, letter);
  return user_folder(UserFolder::Cache) / "lockstep-rates" / fmt::format("{:016x}", hash);
}

template <typename Rates>
bool is_plausible(const Rates& rates) {
  return std::apply([](auto... rate) { return ((std::isnormal(rate) && rate > 0) && ...); }, Fields<Rates>::of(rates));
}

/// What is missing, old or damaged is measured again.
template <typename Rates>
bool recall(const std::string& subject, Rates& target) {
  const fs::path file = rates_file(subject);
  std::error_code absent;
  if (fs::last_write_time(file, absent) < fs::file_time_type::clock::now() - kRatesLast) return false;
  std::ifstream numbers(file);
  Rates rates;
  std::apply([&](auto&... rate) { (numbers >> ... >> rate); }, Fields<Rates>::of(rates));
  if (!is_plausible(rates)) return false;
  target = rates;
  return true;
}

template <typename Rates>
void remember(const std::string& subject, const Rates& rates) try {
  const fs::path file = rates_file(subject);
  fs::create_directories(file.parent_path());
  write_file_atomically(file, fmt::format("{}\n", fmt::join(Fields<Rates>::of(rates), " ")));
} catch (const std::exception&) {
  return;  // The next launch measures again.
}

// A subject says all that a rate depends on.

std::string host_subject(Launch& launch, size_t host) {
  const Host& entry = launch.hosts()[host];
  return fmt::format("{}:{} {} {}", entry.name, entry.port.value_or(0), fmt::join(entry.wrapper, " "),
                     entry.interface.value_or(""));
}

std::string gather_subject(Launch& launch, size_t host) {
  std::string subject = "gather " + host_subject(launch, host);
  for (const Placement& placement : launch.findings(host).placements) subject += " " + placement.device.uuid;
  return subject;
}

std::string device_subject(Launch& launch, size_t host, size_t slot) {
  const std::vector<Placement>& placements = launch.findings(host).placements;
  const DeviceInfo& device = placements[slot].device;
  if (device.kind == DeviceKind::Cuda) return fmt::format("{} {}", device.name, device.uuid);
  return fmt::format("{} {}, rank {} of {} with {} threads", host_subject(launch, host), device.name, slot,
                     placements.size(), launch.threads_on(host));
}

std::string link_subject(Launch& launch, size_t host) {
  const std::vector<size_t> members = launch.members();
  const size_t next = members[(std::ranges::find(members, host) - members.begin() + 1) % members.size()];
  return fmt::format("{} to {}", host_subject(launch, host), host_subject(launch, next));
}

/// Other work makes a GPU seem slow, and may soon end.
bool has_other_users(const Findings& findings, const DeviceInfo& device) {
  const std::optional<GpuDriver>& driver = findings.inspection.value().facts.driver;
  return driver && std::ranges::any_of(driver->cards, [&](const GpuCard& card) {
           return card.uuid == device.uuid && !card.users.empty();
         });
}

}  // namespace

bool recall_rates(Launch& launch) {
  const std::vector<size_t> members = launch.members();
  bool has_all = true;
  for (const size_t host : members) {
    std::vector<Placement>& placements = launch.findings(host).placements;
    for (size_t slot = 0; slot < placements.size(); ++slot) {
      RankRates& rates = placements[slot].rates;
      has_all &= recall(device_subject(launch, host, slot), rates.device);
      if (placements.size() > 1) has_all &= recall(gather_subject(launch, host), rates.gather);
      if (members.size() > 1) has_all &= recall(link_subject(launch, host), rates.next_host);
    }
  }
  return has_all;
}

void note_link_rates(Launch& launch, const std::map<size_t, LinkRates>& links) {
  for (const auto& [host, rates] : links) {
    if (!is_plausible(rates) || launch.findings(host).left_out) continue;
    for (Placement& placement : launch.findings(host).placements) placement.rates.next_host = rates;
    remember(link_subject(launch, host), rates);
  }
}

void note_trial_rates(Launch& launch, const JobPlan& trial, const std::map<int, TrialReport>& reports) {
  if (reports.size() < trial.ranks.size()) return;
  int rank = 0;
  for (const size_t host : launch.members()) {
    Findings& findings = launch.findings(host);
    for (size_t slot = 0; slot < findings.placements.size(); ++slot, ++rank) {
      Placement& placement = findings.placements[slot];
      const bool on_gpu = placement.device.kind == DeviceKind::Cuda;
      const bool keeps = !has_other_users(findings, placement.device);
      if (const DeviceRates& rates = reports.at(on_gpu ? first_rank_on_device(trial, rank) : rank).device;
          is_plausible(rates)) {
        placement.rates.device = rates;
        if (keeps) remember(device_subject(launch, host, slot), rates);
      }
      const Range stage = trial.topology(rank).peers();
      if (const LinkRates& rates = reports.at(stage.begin).gather; is_plausible(rates) && !trial.spans_hosts(stage)) {
        placement.rates.gather = rates;
        if (keeps) remember(gather_subject(launch, host), rates);
      }
    }
  }
}

std::vector<HostCheck> describe_rates(Launch& launch) {
  std::vector<HostCheck> checks;
  for (const size_t host : launch.members()) {
    for (int slot = 0; const Placement& placement : launch.findings(host).placements) {
      const DeviceRates& rates = placement.rates.device;
      const std::string name =
          placement.device.kind == DeviceKind::Cuda ? label(placement.device) : fmt::format("CPU rank {}", slot++);
      if (!is_plausible(rates)) continue;
      checks.push_back({placement.host, "rates", CheckOutcome::Passed,
                        fmt::format("{} reads weights at {}, and computes {:.3g} TFLOP/s.", name,
                                    format_speed(rates.bytes_per_second), 2 * rates.products_per_second / 1e12)});
    }
  }
  return checks;
}

}  // namespace lockstep
