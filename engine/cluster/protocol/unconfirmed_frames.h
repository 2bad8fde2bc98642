#pragma once

#include <cstdint>
#include <deque>
#include <string>

#include "engine/base/overloaded.h"
#include "engine/cluster/protocol/messages.h"

namespace lockstep {

/// Whether a message must arrive exactly once. The others are superseded by the next of their kind.
inline bool is_numbered(const ToAgent& message) { return !holds_any_of<Heartbeat, Resume>(message); }
inline bool is_numbered(const FromAgent& message) { return !holds_any_of<Heartbeat, Resume, RankStatuses>(message); }

/// The numbered frames that the other side has not confirmed, to be sent again over a new channel.
class UnconfirmedFrames {
 public:
  void keep(std::string frame) {
    bytes_ += frame.size();
    frames_.push_back(std::move(frame));
  }

  /// The other side has the first `count` of all that were kept.
  void confirm(uint64_t count) {
    for (; confirmed_ < count && !frames_.empty(); ++confirmed_) {
      bytes_ -= frames_.front().size();
      frames_.pop_front();
    }
  }

  const std::deque<std::string>& frames() const { return frames_; }
  size_t bytes() const { return bytes_; }

 private:
  std::deque<std::string> frames_;
  uint64_t confirmed_ = 0;
  size_t bytes_ = 0;
};

}  // namespace lockstep
