#include "engine/serving/http/peer_user.h"

#include <cstring>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "engine/os/unique_fd.h"

namespace lockstep {
namespace {

/// In a user namespace, all users from outside it appear as this one.
constexpr uid_t kOverflowUser = 65534;

union SocketAddress {
  sockaddr any;
  sockaddr_in four;
  sockaddr_in6 six;
};

void copy_endpoint(const SocketAddress& from, void* address, __be16& port) {
  if (from.any.sa_family == AF_INET) {
    std::memcpy(address, &from.four.sin_addr, sizeof from.four.sin_addr);
    port = from.four.sin_port;
  } else {
    std::memcpy(address, &from.six.sin6_addr, sizeof from.six.sin6_addr);
    port = from.six.sin6_port;
  }
}

}  // namespace

// See sock_diag(7). The kernel finds the one socket by its hash, and has answered by the time that send() returns.
std::optional<uid_t> peer_user(int socket) {
  SocketAddress own{.six = {}};
  SocketAddress peer{.six = {}};
  socklen_t size = sizeof own;
  if (::getsockname(socket, &own.any, &size) != 0 || ::getpeername(socket, &peer.any, &size) != 0) return std::nullopt;

  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } query{{.nlmsg_len = sizeof query, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
          {.sdiag_family = static_cast<__u8>(own.any.sa_family),
           .sdiag_protocol = IPPROTO_TCP,
           .id = {.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
  inet_diag_sockid& wanted = query.body.id;
  copy_endpoint(peer, wanted.idiag_src, wanted.idiag_sport);
  copy_endpoint(own, wanted.idiag_dst, wanted.idiag_dport);

  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  const UniqueFd kernel(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG));
  if (::send(kernel.get(), &query, sizeof query, 0) < 0 || ::recv(kernel.get(), &reply, sizeof reply, 0) < 0 ||
      reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return std::nullopt;
  }
  // A closed socket has no inode and may pass for root's. For one that is gone, a listener on its port can be found.
  const inet_diag_msg& found = reply.body;
  const bool is_open = found.idiag_inode != 0 && found.id.idiag_dport == wanted.idiag_dport;
  return is_open && found.idiag_uid != kOverflowUser ? std::optional(found.idiag_uid) : std::nullopt;
}

}  // namespace lockstep
