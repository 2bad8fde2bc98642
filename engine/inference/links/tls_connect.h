#pragma once

#include <chrono>
#include <list>
#include <optional>
#include <string>

#include "engine/api/topology.h"
#include "engine/inference/links/tls_link.h"

namespace lockstep {

/// A port that lets in only callers who have the key. No other caller can delay one of those.
class TlsListener {
 public:
  /// Takes the first free port of the range. Throws an environment error if there is none.
  explicit TlsListener(LinkAccess access);

  int port() const { return port_; }

  /// Waits for the next caller with the key. Nothing once it is cancelled.
  std::optional<TlsLink> accept(const Cancellation& cancellation);

 private:
  std::optional<TlsLink> continue_handshakes();

  LinkAccess access_;
  UniqueFd socket_;
  int port_ = 0;
  std::list<TlsLink> callers_;  ///< That have yet to show the key, oldest first.
};

/// Opens a link to a TlsListener at a numeric address. The peer's kernel must answer within `connect_timeout`, and its
/// process by the deadline. Otherwise it throws PeerLost, with a cause that can follow a colon.
TlsLink dial(const std::string& address, int port, const std::string& key, const std::string& name,
             std::chrono::seconds connect_timeout, const Deadline& deadline);

}  // namespace lockstep
