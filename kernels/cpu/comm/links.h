#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/inference/backend/backend.h"

namespace gloo::transport {
class Context;
class Device;
class UnboundBuffer;
}  // namespace gloo::transport

namespace lockstep::cpu {

/// Gloo connections from this rank to some others, each of which must name this rank too.
///
/// A transfer's memory must last until wait() returns or, if it throws, as long as the links.
class Links {
 public:
  /// `name` tells this set of links from the job's others. Throws an environment error if a peer cannot be reached.
  Links(std::string_view name, const BackendSetup& setup, std::vector<int> peers, Rendezvous& rendezvous);
  ~Links();
  Links(const Links&) = delete;
  Links& operator=(const Links&) = delete;

  /// Start a transfer. A send pairs with the peer's next receive of the same tag, and must not be the longer one, or
  /// Gloo aborts the receiver.
  void send(int peer, std::span<const std::byte> bytes, uint64_t tag);
  void receive(int peer, std::span<std::byte> bytes, uint64_t tag);

  /// Waits, without limit, for all that were started. Throws PeerLost, then and ever after, if a connection broke.
  void wait();

 private:
  struct Transfer {
    std::unique_ptr<gloo::transport::UnboundBuffer> buffer;
    int peer = 0;
    bool sending = false;
  };

  void start(int peer, std::span<std::byte> bytes, uint64_t tag, bool sending);

  int rank_;
  std::shared_ptr<gloo::transport::Device> device_;
  std::map<int, std::shared_ptr<gloo::transport::Context>> contexts_;  ///< For each peer, one of two members.
  std::vector<Transfer> transfers_;
  std::optional<int> lost_;
};

}  // namespace lockstep::cpu
