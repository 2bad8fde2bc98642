#pragma once

#include <cstdint>

#include "engine/api/site.h"
#include "engine/base/portable.h"

namespace lockstep {

/// What a receiver found wrong in a collective. A larger value outranks a smaller one.
enum class CheckKind : uint8_t {
  Passed,
  NonFinite,  ///< A slice holds NaN or infinity. Fails only the requests that it reaches.
  PeerFault,  ///< The sender's sticky fault word is set.
  Diverged,   ///< The bytes received do not have the sender's digest.
  Mismatch,   ///< The sender was in another collective.
};

/// A CheckKind and the job rank whose row it concerns, in one word, so that a device can store it at once.
LOCKSTEP_HOST_DEVICE constexpr uint32_t check_word(CheckKind kind, int sender) {
  return (static_cast<uint32_t>(kind) << 24) | static_cast<uint32_t>(sender);
}
LOCKSTEP_HOST_DEVICE constexpr CheckKind check_kind(uint32_t word) { return static_cast<CheckKind>(word >> 24); }
constexpr int check_sender(uint32_t word) { return static_cast<int>(word & 0xFFFFFF); }

/// One collective in the flight recorder. The host announces it before the step starts. The marks are written by
/// whatever does the work, a GPU included, each with a single aligned store.
struct Record {
  /// Counts the job's sites from 0, step after step, through all stages. It is the same on every rank that takes
  /// part, and a send has the number of its receive.
  int64_t collective = 0;
  int64_t step = 0;
  int64_t bytes = 0;  ///< Of one slot.
  Site site;
  CollectiveKind kind = CollectiveKind::AllGather;

  uint32_t check = 0;       ///< A check_word().
  uint64_t entered_ns = 0;  ///< By the clock of the rank's device; 0 until then.
  uint64_t left_ns = 0;
  uint64_t digest = 0;  ///< Of the live rows of the completed activation.
};

/// Records in the ring; a step may announce half as many.
inline constexpr int kRecorderCapacity = 4096;

}  // namespace lockstep
