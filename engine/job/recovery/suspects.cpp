#include "engine/job/recovery/suspects.h"

#include <algorithm>
#include <chrono>
#include <csignal>

#include <fmt/core.h>

#include "engine/cluster/protocol/messages.h"

namespace lockstep {
namespace {

AvoidedDevice host_of(const AvoidedDevice& device) { return {.host = device.host, .port = device.port}; }

std::optional<RankCrash> find_crash(const RankStatus& status, std::vector<AvoidedDevice> devices) {
  const int signal = status.exit ? status.exit->signal.value_or(0) : 0;
  const bool was_told =
      status.process == ProcessState::Stopped || signal == SIGTERM || signal == SIGINT || signal == SIGHUP;
  if (was_told) return std::nullopt;
  return RankCrash{std::move(devices), signal == SIGKILL};
}

}  // namespace

Suspects find_suspects(std::span<const AvoidedDevice> devices, const Verdict& verdict, const JobObservation& basis) {
  const VerdictMeaning::Suspect suspect = meaning_of(verdict.kind).suspect;
  Suspects suspects{.reason = verdict.message};
  if (verdict.ranks.empty()) return suspects;
  const bool whole_hosts = suspect == VerdictMeaning::Suspect::Host;
  for (const int rank : verdict.ranks) {
    const AvoidedDevice device = whole_hosts ? host_of(devices[rank]) : devices[rank];
    if (std::ranges::find(suspects.devices, device) == suspects.devices.end()) suspects.devices.push_back(device);
  }
  const RankObservation first = basis.ranks.empty() ? RankObservation{} : basis.ranks.at(verdict.ranks.front());
  suspects.are_silent =
      whole_hosts && !first.is_local && std::chrono::duration<double>(first.silence_seconds) >= kSuspectSilence;
  if (suspect == VerdictMeaning::Suspect::DeviceOrRequest) {
    suspects.crash = find_crash(first.status.value_or(RankStatus{}), suspects.devices);
  }
  return suspects;
}

bool covers(const AvoidedDevice& avoided, const AvoidedDevice& device) {
  return avoided == device || avoided == host_of(device);
}

std::string name_on_host(const AvoidedDevice& device) {
  return device.uuid ? fmt::format("{} {}", device.uuid->empty() ? "CPU rank" : "GPU", device.index) : "";
}

std::string list_devices(std::span<const AvoidedDevice> devices) {
  std::string list;
  for (const AvoidedDevice& device : devices) {
    if (!list.empty()) list += ", ";
    list += device.uuid ? fmt::format("{} of {}", name_on_host(device), device.host) : device.host;
  }
  return list;
}

}  // namespace lockstep
