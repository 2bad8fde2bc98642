#pragma once

#include <cstdint>

#include "engine/backend/backend.h"

/// What a back end takes of its device beyond the model's buffers. It stands here, not with the kernels, because the
/// planner needs it on a computer that has no back end; the CUDA back end allocates by these same functions.
namespace lockstep::footprint {

/// Keys in one span of attention on a GPU.
inline constexpr int kSpanTokens = 256;

inline constexpr int64_t kLibraryScratchBytes = int64_t{32} << 20;

/// The float32 results of a product that cuBLASLt computes.
constexpr int64_t product_scratch_bytes(const WorkLimits& limits) {
  return limits.type == DType::Float32 ? 0 : limits.product_elements * 4;
}

/// Floats in a span's result for one head: its sums, then its maximum and its weight, each padded to 16 bytes.
LOCKSTEP_HOST_DEVICE constexpr int span_result_floats(int head_size) { return round_up(head_size, kTile) + 4; }

/// The results of every span of every decoding sequence.
constexpr int64_t span_scratch_bytes(const WorkLimits& limits) {
  if (limits.type == DType::Float32) return 0;
  return int64_t{4} * limits.sequences * limits.query_heads * ceil_div(limits.context, kSpanTokens) *
         span_result_floats(limits.head_size);
}

constexpr int64_t scratch_bytes(DeviceKind device, const WorkLimits& limits) {
  if (device == DeviceKind::Cpu) return 0;
  return kLibraryScratchBytes + product_scratch_bytes(limits) + span_scratch_bytes(limits);
}

/// The process itself. These are allowances: the true figure depends on the driver and the card.
constexpr int64_t overhead_bytes(DeviceKind device, bool has_peers) {
  constexpr int64_t kMiB = 1 << 20;
  if (device == DeviceKind::Cpu) return 64 * kMiB;
  return (has_peers ? 1024 : 640) * kMiB;
}

}  // namespace lockstep::footprint
