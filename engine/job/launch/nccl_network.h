#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/cluster/protocol/messages.h"

/// Which ways NCCL takes between ranks. What a site has set, in variables or in nccl.conf, wins over any default here.
namespace lockstep {

/// Something of NCCL's that a job can do without, if a trial fails with it.
struct NcclFeature {
  std::string_view name;
  std::string_view variable;
  std::string_view off;  ///< The variable's value that turns it off.
  std::string_view remedy;

  Setting turned_off() const { return {std::string(variable), std::string(off)}; }
  bool operator==(const NcclFeature&) const = default;
};

inline constexpr NcclFeature kPeerCopies{"peer-to-peer copies", "NCCL_P2P_DISABLE", "1",
                                         "For their speed, turn off ACS and the IOMMU in the hosts' firmware."};
inline constexpr NcclFeature kRdma{"RDMA", "NCCL_IB_DISABLE", "1",
                                   "For its speed, put an active InfiniBand or RoCE port of every host on one fabric, "
                                   "and set 'ulimit -l unlimited' for SSH logins."};
inline constexpr NcclFeature kCuMemHost{"cuMem host memory", "NCCL_CUMEM_HOST_ENABLE", "0",
                                        "It fails in some containers, and on older drivers."};

bool has_turned_off(const HostFacts& host, const NcclFeature& feature);

/// Whether the site has chosen a network of NCCL's other than its sockets, which alone it can encrypt.
bool insists_on_rdma(const HostFacts& host);

/// The address that NCCL takes by the site's NCCL_SOCKET_IFNAME, if that is set. It is empty if no interface matches.
std::optional<std::string> address_by_site(const HostInspected& host);

/// The address that NCCL takes on the interface that has this one: the first of the same family.
std::string address_on_same_interface(const HostInspected& host, const std::string& address);

/// For a host's ranks, whose stage lies within the host unless it is reached at `address`.
std::vector<Setting> nccl_defaults(const HostInspected& host, const std::optional<std::string>& address);

struct RdmaHost {
  std::string name;
  const HostFacts* facts = nullptr;
};

/// A warning if some of these hosts would use RDMA, and not all can. Each process chooses alone, so they would hang.
std::optional<HostCheck> check_rdma(std::span<const RdmaHost> hosts);

}  // namespace lockstep
