#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

/// How a job's ranks reach each other.
namespace lockstep {

/// Of numeric addresses. An empty one counts as loopback.
bool is_loopback_address(std::string_view address);
bool is_ipv6(std::string_view address);

struct HostNetwork {
  std::string host;
  std::string identity;                ///< Inventory::network.
  std::string reached_at;              ///< NodeChannel::address().
  std::vector<std::string> addresses;  ///< Inventory::addresses.
  std::optional<std::string> chosen;   ///< By the user.
};

/// The address at which each host's ranks listen, unless the user has chosen it: loopback if all hosts share one, and
/// otherwise never. A host that was not reached at an address of its own offers the one that is most like the others'.
std::vector<std::string> choose_addresses(std::span<const HostNetwork> hosts);

}  // namespace lockstep
