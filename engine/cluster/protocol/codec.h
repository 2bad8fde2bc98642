#pragma once

#include <string>
#include <string_view>

#include "engine/cluster/protocol/messages.h"

namespace lockstep {

/// A message as one frame, with its newline. Every value comes back exactly: 64-bit integers, all doubles, and strings
/// of any bytes. A message longer than kMaxFrameBytes is bad input. `Message` is ToAgent, FromAgent, ToRank or
/// FromRank.
template <typename Message>
std::string encode(const Message& message);

/// Anything but a whole, well-typed message is an environment error.
template <typename Message>
Message decode(std::string_view frame);

/// Whether the frame begins as a RankReported does, which is written the same from a rank as from an agent.
inline bool is_rank_reported(std::string_view frame) { return frame.starts_with(R"({"RankReported":)"); }

}  // namespace lockstep
