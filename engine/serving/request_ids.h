#pragma once

#include <atomic>

#include "engine/api/request.h"

namespace lockstep {

/// An id that no other request of this process has, so that a batch, the API and a chat can share one job. Ids below
/// 2^32 are left to senders that count for themselves.
inline RequestId fresh_request_id() {
  static std::atomic<RequestId> next = RequestId{1} << 32;
  return next++;
}

}  // namespace lockstep
