#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <poll.h>

#include "engine/cluster/protocol/framing.h"
#include "engine/os/stream_ends.h"
#include "engine/os/unique_fd.h"

namespace lockstep {

/// A framed stream over a socket, for an event loop: it never waits, whatever the peer does.
class Connection {
 public:
  explicit Connection(UniqueFd socket);

  bool open() const { return static_cast<bool>(socket_); }

  /// What to wait for before calling exchange().
  pollfd interest() const;

  /// Queues a frame, and sends what it can. A peer that lets the queue outgrow its bound is hung up on.
  void send(std::string_view frame);

  /// The peer is behind, so whatever can be spared should not be sent.
  bool congested() const;

  /// Sends what it can, and returns the frames that have arrived. Throws if the stream is damaged.
  std::vector<std::string> exchange();

  /// Waits a bounded time for the queue to empty.
  void drain();

 private:
  void flush();

  UniqueFd socket_;
  FrameReader reader_;
  std::string outgoing_;
  size_t sent_bytes_ = 0;  ///< Of those.
};

}  // namespace lockstep
