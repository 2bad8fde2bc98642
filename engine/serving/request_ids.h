#pragma once

#include <atomic>
#include <cstdint>

#include "engine/api/request.h"

/// Lets the API, a batch and any number of clients share one job, with no table of whose request is whose: each sender
/// has a block of ids.
namespace lockstep {

inline constexpr RequestId kIdsPerBlock = RequestId{1} << 36;

/// An id of the first block that no other request of this process has. Those below 2^32 are left to senders that count
/// for themselves.
inline RequestId fresh_request_id() {
  static std::atomic<RequestId> next = RequestId{1} << 32;
  return next++;
}

/// The first id of another block. The same one comes again only after 134 million others.
inline RequestId fresh_id_block() {
  constexpr uint64_t kOtherBlocks = INT64_MAX / kIdsPerBlock;
  static std::atomic<uint64_t> taken = 0;
  return static_cast<RequestId>(1 + taken++ % kOtherBlocks) * kIdsPerBlock;
}

/// The first id of the request's block.
inline RequestId block_of(RequestId request) { return request & ~(kIdsPerBlock - 1); }

}  // namespace lockstep
