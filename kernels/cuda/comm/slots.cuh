#pragma once

#include "engine/inference/backend/gather.h"
#include "kernels/cuda/comm/exchange.h"
#include "kernels/cuda/primitives/device_math.cuh"

/// How kernels find their way in the slots of a collective.
namespace lockstep::cuda {

/// A thread block has so many threads for a row, which then ends soonest. With many rows, smaller blocks do better,
/// since more of them share a multiprocessor and wait for memory together.
inline constexpr int kRowThreads = 512;

__device__ inline volatile Record& record_at(const RecorderView& recorder_view, int index) {
  return recorder_view.ring[(recorder_view.step.header->first_record + index) % kRecorderCapacity];
}

__device__ inline int live_rows(const RecorderView& recorder_view, const Slots& slots) {
  const StepHeader& header = *recorder_view.step.header;
  return (slots.of_logits ? header.logit_rows : header.live_rows) * slots.token_rows;
}

__device__ inline std::byte* slot_row(const Slots& slots, int tp_rank, int row) {
  return slots.data + (int64_t{tp_rank} * slots.rows + row) * slots.row_bytes;
}

__device__ inline ChecksumTrailer& trailer_of(const Slots& slots, int tp_rank, int row) {
  return reinterpret_cast<ChecksumTrailer*>(slot_row(slots, tp_rank, row) + slots.row_bytes)[-1];
}

__device__ inline Range columns_of(const Slots& slots, int tp_rank) {
  return slots.by_token ? Range{0, slots.columns} : Range{slots.bounds[tp_rank], slots.bounds[tp_rank + 1]};
}

__device__ inline int member_holding(const Slots& slots, int index) {
  int tp_rank = 0;
#pragma unroll 1
  while (tp_rank + 1 < slots.tp_size && index >= slots.bounds[tp_rank + 1]) ++tp_rank;
  return tp_rank;
}

}  // namespace lockstep::cuda
