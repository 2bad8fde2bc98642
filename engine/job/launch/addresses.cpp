#include "engine/job/launch/addresses.h"

#include <algorithm>

#include "engine/base/error.h"

namespace lockstep {
namespace {

/// Inside a wrapper's container, the address that sshd saw may be another machine's.
std::optional<std::string> known_address(const HostNetwork& host) {
  if (host.chosen) return host.chosen;
  const bool own = host.addresses.empty() || std::ranges::count(host.addresses, host.reached_at) > 0;
  return own && !is_loopback_address(host.reached_at) ? std::optional(host.reached_at) : std::nullopt;
}

/// Higher for an address that is likelier to reach `other`, and negative for one that cannot.
int64_t affinity(const std::string& address, const HostNetwork& other) {
  // Container bridges have the same address on every host.
  if (std::ranges::count(other.addresses, address) > 0) return -1;
  const std::optional<std::string> known = known_address(other);
  const std::vector<std::string> peers = known ? std::vector{*known} : other.addresses;
  int64_t best = -1;
  for (const std::string& peer : peers) {
    if (is_ipv6(peer) == is_ipv6(address))
      best = std::max(best, std::ranges::mismatch(address, peer).in1 - address.begin());
  }
  return best;
}

std::string outward_address(const HostNetwork& host, const HostNetwork& other) {
  if (const std::optional<std::string> known = known_address(host)) return *known;
  const auto score = [&](const std::string& address) { return affinity(address, other); };
  const auto best = std::ranges::max_element(host.addresses, {}, score);
  if (best == host.addresses.end() || score(*best) < 0) {
    throw environment_error(
        "{} has no address that {} could reach. Name it in the hostfile by one that it can, or set interface=.",
        host.host, other.host);
  }
  return *best;
}

}  // namespace

bool is_loopback_address(std::string_view address) {
  return address.empty() || address.starts_with("127.") || address.starts_with("::ffff:127.") || address == "::1";
}

bool is_ipv6(std::string_view address) { return address.find(':') != std::string_view::npos; }

std::vector<std::string> choose_addresses(std::span<const HostNetwork> hosts) {
  std::vector<std::string> addresses;
  for (const HostNetwork& host : hosts) {
    const auto other = std::ranges::find_if(hosts, [&](const auto& peer) { return peer.identity != host.identity; });
    addresses.push_back(other == hosts.end() ? host.chosen.value_or("127.0.0.1") : outward_address(host, *other));
  }
  return addresses;
}

}  // namespace lockstep
