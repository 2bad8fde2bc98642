#pragma once

#include <cstdint>

#include "engine/inference/backend/backend.h"

/// What a back end takes of its device beyond the model's buffers. It stands here, not with the kernels, because the
/// planner needs it on a computer that has no back end; the CUDA back end allocates by these same functions.
namespace lockstep::footprint {

/// Keys in one KV split of attention on a GPU.
inline constexpr int kKvSplitTokens = 256;

inline constexpr int64_t kLibraryScratchBytes = int64_t{32} << 20;

/// A GPU takes a GEMM's rows in bands of at most so many, whose inputs stay in L2.
inline constexpr int kGemmBandRows = 2048;

/// The float32 sums of a band, before they are finished.
constexpr int64_t gemm_scratch_bytes(const WorkLimits& limits) {
  return limits.type == DType::Float32 ? 0 : limits.gemm_elements * 4;
}

/// Floats in a KV split's result for one head: its sums, then its maximum and its weight, each padded to 16 bytes.
LOCKSTEP_HOST_DEVICE constexpr int kv_split_result_floats(int head_size) { return round_up(head_size, kTile) + 4; }

/// Thread blocks share a sequence's KV splits only in a step with at most so many query heads in all. More fill a GPU.
inline constexpr int kMostSplitHeads = 2304;

/// The results of every KV split of such a step.
constexpr int64_t kv_split_scratch_bytes(const WorkLimits& limits) {
  if (limits.type == DType::Float32) return 0;
  return int64_t{4} * std::min(limits.sequences * limits.query_heads, kMostSplitHeads) *
         ceil_div(limits.context, kKvSplitTokens) * kv_split_result_floats(limits.head_size);
}

/// Each decoding sequence's result over the prefix that it shares with others.
constexpr int64_t prefix_result_bytes(const WorkLimits& limits) {
  if (limits.type == DType::Float32) return 0;
  return int64_t{4} * limits.sequences * limits.query_heads * kv_split_result_floats(limits.head_size);
}

/// What GEMMs and the sampler use in turn.
constexpr int64_t shared_scratch_bytes(const WorkLimits& limits) {
  return kLibraryScratchBytes + gemm_scratch_bytes(limits);
}

/// Where quantised weights take the job's type, part by part, for the GEMMs that cannot read them as they are.
constexpr int64_t dequantised_bytes(const WorkLimits& limits) {
  return limits.quantised_weights ? int64_t{128} << 20 : 0;
}

/// On a CPU: float32 copies of the input of one GEMM, padded, and of the queries of a step with their descriptions;
/// and the rows of one expert.
constexpr int64_t cpu_scratch_bytes(const WorkLimits& limits) {
  const int64_t input = int64_t{limits.rows + kTile} * (round_up(limits.gemm_inputs, kTile * kTile) + kTile);
  return 4 * (input + int64_t{limits.rows} * (limits.query_heads * (limits.head_size + kTile) + limits.expert_columns));
}

/// For each of its threads: a panel of weights with its sums, the scores of a few queries, and two rows to sample in.
constexpr int64_t cpu_thread_scratch_bytes(const WorkLimits& limits) {
  constexpr int64_t kPanelOutputs = 64;
  constexpr int64_t kSumRows = 2048;
  constexpr int64_t kQueries = 6;
  const int64_t panel = kPanelOutputs * (round_up(limits.gemm_inputs, kTile) + kSumRows);
  return 4 * (panel + kQueries * round_up(limits.context, kPageTokens) + int64_t{2} * limits.vocabulary);
}

/// The page tables of a step, for full and for sliding attention, and the description of its rows.
constexpr int64_t step_state_bytes(const WorkLimits& limits) {
  return int64_t{8} * limits.sequences * ceil_div(limits.context, kPageTokens) + int64_t{128} * limits.rows;
}

/// `threads` are those of a CPU rank.
constexpr int64_t scratch_bytes(DeviceKind device, const WorkLimits& limits, int threads) {
  if (device == DeviceKind::Cpu) return cpu_scratch_bytes(limits) + threads * cpu_thread_scratch_bytes(limits);
  return shared_scratch_bytes(limits) + dequantised_bytes(limits) + kv_split_scratch_bytes(limits) +
         prefix_result_bytes(limits) + step_state_bytes(limits);
}

/// On the first rank of a stage with so many neighbouring stages. They lie in host memory.
constexpr int64_t stage_link_bytes(const WorkLimits& limits, int neighbours) {
  return limits.stage_bytes * Links::kStageBuffers * neighbours;
}

/// The process itself. These are allowances: the true figure depends on the driver and the card.
constexpr int64_t overhead_bytes(DeviceKind device, bool has_peers) {
  constexpr int64_t kMiB = 1 << 20;
  if (device == DeviceKind::Cpu) return 64 * kMiB;
  return (has_peers ? 1088 : 640) * kMiB;
}

}  // namespace lockstep::footprint
