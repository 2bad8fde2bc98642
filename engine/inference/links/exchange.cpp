#include "engine/inference/links/exchange.h"

#include <vector>

#include "engine/inference/backend/peer_lost.h"

namespace lockstep {
namespace {

/// A transfer that has not finished.
struct Unfinished {
  TlsLink* link = nullptr;
  std::span<std::byte> bytes;
  int awaited = 0;  ///< POLLOUT for a send and POLLIN for a receive, or POLLRDHUP once that has met another size.

  /// Returns true once it has finished.
  bool proceed() {
    if (awaited == POLLOUT) return link->try_send(bytes);
    if (awaited == POLLRDHUP) throw PeerLost(fmt::format("The link for {} has ended.", link->name()));
    const std::optional<size_t> size = link->try_peek();
    if (size && size != bytes.size()) awaited = POLLRDHUP;
    return size == bytes.size() && link->try_receive(bytes);
  }
};

}  // namespace

void exchange_over(std::map<int, TlsLink>& links, std::span<const Links::Transfer> sends,
                   std::span<const Links::Transfer> receives) {
  std::vector<Unfinished> unfinished;
  std::vector<pollfd> interests;
  const auto proceed = [&](Unfinished transfer, bool is_ready) {
    if (is_ready && transfer.proceed()) return;
    unfinished.push_back(transfer);
    interests.push_back(transfer.link->interest(transfer.awaited));
  };
  for (const auto& [rank, bytes] : sends) proceed({&links.at(rank), bytes, POLLOUT}, true);
  for (const auto& [rank, bytes] : receives) proceed({&links.at(rank), bytes, POLLIN}, true);
  while (!unfinished.empty()) {
    poll_until(interests, {});
    const std::vector<pollfd> polled = std::exchange(interests, {});
    for (size_t index = 0; const Unfinished& transfer : std::exchange(unfinished, {})) {
      proceed(transfer, polled[index++].revents != 0);
    }
  }
}

}  // namespace lockstep
