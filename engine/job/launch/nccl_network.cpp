#include "engine/job/launch/nccl_network.h"

#include <algorithm>

#include <fmt/format.h>

#include "engine/base/strings.h"
#include "engine/base/units.h"
#include "engine/job/launch/addresses.h"

namespace lockstep {
namespace {

constexpr const char* kInterfaceVariable = "NCCL_SOCKET_IFNAME";
constexpr const char* kFamilyVariable = "NCCL_SOCKET_FAMILY";

/// NCCL asks for no limit at all. With this much, a trial is left to tell.
constexpr int64_t kLeastLockedBytes = int64_t{1} << 30;

std::optional<std::string_view> site_setting(const HostFacts& host, std::string_view name) {
  const auto found = std::ranges::find(host.nccl_settings, name, &Setting::name);
  if (found == host.nccl_settings.end() || found->value.empty()) return std::nullopt;
  return found->value;
}

/// A list of prefixes, or after "=" of whole names. A "^" before all that turns it round.
bool is_listed(std::string_view list, std::string_view interface) {
  const bool excludes = list.starts_with('^');
  list.remove_prefix(excludes ? 1 : 0);
  const bool is_exact = list.starts_with('=');
  list.remove_prefix(is_exact ? 1 : 0);
  return excludes != std::ranges::any_of(split_at(list, ','), [&](std::string_view name) {
           return !name.empty() && (is_exact ? interface == name : interface.starts_with(name));
         });
}

std::string_view family_of(const std::string& address) { return is_ipv6(address) ? "AF_INET6" : "AF_INET"; }

std::string first_address(const HostInspected& host, std::string_view list, std::optional<std::string_view> family) {
  const std::vector<std::string>& addresses = host.inventory.addresses;
  for (size_t at = 0; at < std::min(addresses.size(), host.facts.interfaces.size()); ++at) {
    const bool suits = !family || *family == family_of(addresses[at]);
    if (suits && is_listed(list, host.facts.interfaces[at])) return addresses[at];
  }
  return "";
}

/// As NCCL_SOCKET_IFNAME names it.
std::string interface_with(const HostInspected& host, const std::string& address) {
  const size_t at = std::ranges::find(host.inventory.addresses, address) - host.inventory.addresses.begin();
  return "=" + (at < host.facts.interfaces.size() ? host.facts.interfaces[at] : "lo");
}

}  // namespace

bool has_turned_off(const HostFacts& host, const NcclFeature& feature) {
  return site_setting(host, feature.variable) == feature.off;
}

bool insists_on_rdma(const HostFacts& host) {
  return site_setting(host, kRdma.variable) == "0" ||
         ascii_lowercase(site_setting(host, "NCCL_NET").value_or("socket")) != "socket";
}

std::optional<std::string> address_by_site(const HostInspected& host) {
  const std::optional<std::string_view> list = site_setting(host.facts, kInterfaceVariable);
  if (!list) return std::nullopt;
  const std::string address = first_address(host, *list, site_setting(host.facts, kFamilyVariable));
  return address.empty() && is_listed(*list, "lo") ? "127.0.0.1" : address;
}

std::string address_on_same_interface(const HostInspected& host, const std::string& address) {
  const std::string first = first_address(host, interface_with(host, address),
                                          site_setting(host.facts, kFamilyVariable).value_or(family_of(address)));
  return first.empty() ? address : first;
}

std::vector<Setting> nccl_defaults(const HostInspected& host, const std::optional<std::string>& address) {
  // NCCL's monitor listens on a fixed port, and does not see collectives inside graphs.
  std::vector<Setting> defaults{{"NCCL_DEBUG", "WARN"}, {"NCCL_RAS_ENABLE", "0"}};
  // Only logits go from rank to rank, and each channel for that takes memory that the plan must allow for.
  defaults.push_back({"NCCL_MAX_P2P_NCHANNELS", "2"});
  if (!address) defaults.push_back(kRdma.turned_off());
  // Left to itself, NCCL listens on the first interface that it finds, whoever can or cannot reach that.
  if (!site_setting(host.facts, kInterfaceVariable)) {
    defaults.push_back({kInterfaceVariable, interface_with(host, address.value_or(""))});
    if (address) defaults.push_back({kFamilyVariable, std::string(family_of(*address))});
  }
  std::erase_if(defaults, [&](const Setting& setting) { return site_setting(host.facts, setting.name).has_value(); });
  return defaults;
}

std::optional<HostCheck> check_rdma(std::span<const RdmaHost> hosts) {
  const auto would_use = [](const RdmaHost& host) {
    return !host.facts->rdma_ports.empty() && !has_turned_off(*host.facts, kRdma);
  };
  const auto user = std::ranges::find_if(hosts, would_use);
  if (user == hosts.end()) return std::nullopt;
  for (const RdmaHost& host : hosts) {
    std::string lack;
    if (const std::optional<int64_t> bytes = host.facts->locked_memory_bytes; bytes && *bytes < kLeastLockedBytes) {
      lack = fmt::format("may lock only {} of memory", format_bytes(*bytes));
    }
    if (!would_use(host)) lack = host.facts->rdma_ports.empty() ? "has no active one" : "has RDMA turned off";
    if (lack.empty()) continue;
    return HostCheck{host.name, "rdma", CheckOutcome::Warning,
                     fmt::format("{} has the RDMA port {}, but {} {}, so the job uses TCP.", user->name,
                                 user->facts->rdma_ports.front(), host.name, lack),
                     std::string(kRdma.remedy)};
  }
  return std::nullopt;
}

}  // namespace lockstep
