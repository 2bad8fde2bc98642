#pragma once

#include <chrono>
#include <list>
#include <string>
#include <variant>
#include <vector>

#include "engine/cluster/agent/connection.h"
#include "engine/cluster/protocol/unconfirmed_frames.h"

namespace lockstep {

/// An agent's line to its controller. When a new relay takes over from one behind a dead network, no numbered message
/// is lost or repeated. It never waits.
class ControllerLine {
 public:
  /// A message, or a block of a file.
  using Arrival = std::variant<ToAgent, std::string>;

  /// Without a listener, there is no way back.
  ControllerLine(UniqueFd socket, UniqueFd listener);

  bool open() const { return current_.open(); }
  std::chrono::steady_clock::duration silence() const { return std::chrono::steady_clock::now() - last_heard_; }

  /// What to wait for before calling exchange().
  void add_interests(std::vector<pollfd>& interests) const;

  /// Throws if the stream is damaged.
  std::vector<Arrival> exchange();

  void send(const FromAgent& message);
  void send_heartbeat() { send(Heartbeat{received_}); }

  /// Sends a numbered message as a FrameReader returned it.
  void forward(std::string frame);

  /// For what a later message supersedes, and for logs, whose tail a rank's exit carries anyway.
  void send_if_room(const FromAgent& message);

  void drain() { current_.drain(); }

 private:
  void read_callers();

  Connection current_;
  UniqueFd listener_;
  std::list<Connection> callers_;  ///< Relays that have not yet brought a Resume.
  int generation_ = 0;
  UnconfirmedFrames unconfirmed_;
  uint64_t received_ = 0;
  std::chrono::steady_clock::time_point last_heard_ = std::chrono::steady_clock::now();
};

}  // namespace lockstep
