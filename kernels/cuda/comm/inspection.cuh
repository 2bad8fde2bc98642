#pragma once

#include "engine/base/hash.h"
#include "kernels/cuda/comm/slots.cuh"

/// How a thread block digests and checks a part of a collective.
namespace lockstep::cuda {

__host__ __device__ inline int units_in(int columns, DType type) {
  return ceil_div(columns, type == DType::Float32 ? 4 : 8);
}

/// Slots with trailers are inspected a row of a slice at a time, as they were digested. One without is cut into pieces
/// of so many units, whatever its rows: small ones, which end soonest, until there are enough to fill a GPU.
__host__ __device__ inline int piece_units(const Slots& slots, int threads) {
  constexpr int kEnoughPieces = 256;
  constexpr int kMostThreadUnits = 16;
  const int thread_units = slots.rows * units_in(slots.columns, slots.type) / (kEnoughPieces * threads);
  return threads * min(max(thread_units, 1), kMostThreadUnits);
}

__host__ __device__ inline int inspections_of(const Slots& slots, int threads) {
  if (slots.data == nullptr || !slots.recorded) return 0;
  if (slots.has_trailers) return slots.tp_size * slots.rows;
  return ceil_div(slots.rows * units_in(slots.columns, slots.type), piece_units(slots, threads));
}

struct Scan {
  uint64_t digest;
  bool finite;
};

/// Some units of rows that have these columns, counted row after row.
struct Patch {
  const std::byte* start;
  Range columns;
  Range units;
  int64_t row_bytes = 0;
};

__device__ inline Patch slice_of_row(const Slots& slots, int tp_rank, int row) {
  const Range columns = columns_of(slots, tp_rank);
  return {slot_row(slots, tp_rank, row), columns, {0, units_in(columns.size(), slots.type)}};
}

/// The block digests the patch, and copies it to those columns of the row `copy`.
template <int kThreads, typename Bits>
__device__ Scan scan_elements(const Patch& patch, Bits exponent_mask, Bits* copy) {
  constexpr int kUnitBytes = 16;
  constexpr int kCount = kUnitBytes / sizeof(Bits);
  constexpr int kAtOnce = kThreads == kRowThreads ? 4 : 8;
  struct alignas(kUnitBytes) Unit {
    Bits at[kCount];
  };
  const Range columns = patch.columns;
  const uint32_t row_units = ceil_div(columns.size(), kCount);
  uint64_t mixed = 0;
  uint32_t top_exponent = 0;
  for (int first = patch.units.begin + threadIdx.x; first < patch.units.end; first += kAtOnce * kThreads) {
    Unit units[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const uint32_t index = first + i * kThreads;
      const auto* row = reinterpret_cast<const Unit*>(patch.start + index / row_units * patch.row_bytes);
      if (index < patch.units.end) units[i] = row[index % row_units];
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const uint32_t index = first + i * kThreads;
      if (index >= patch.units.end) break;
      const int column = columns.begin + index % row_units * kCount;
      const auto add = [&](int element) {
        const uint32_t bits = units[i].at[element];
        mixed += mix_element(column + element, bits);
        top_exponent = max(top_exponent, bits & exponent_mask);
      };
      if (column + kCount <= columns.end && (copy == nullptr || column % kCount == 0)) {
        if (copy != nullptr) *reinterpret_cast<Unit*>(copy + column) = units[i];
#pragma unroll
        for (int element = 0; element < kCount; ++element) add(element);
        continue;
      }
#pragma unroll
      for (int element = 0; element < kCount; ++element) {
        if (column + element >= columns.end) break;
        add(element);
        if (copy != nullptr) copy[column + element] = units[i].at[element];
      }
    }
  }
  return {reduce_block<kThreads>(mixed, Sum{}) * kDigestFactor, __syncthreads_and(top_exponent != exponent_mask) != 0};
}

template <int kThreads>
__device__ Scan scan_patch(const Patch& patch, DType type, void* copy) {
  if (type == DType::Float32) return scan_elements<kThreads, uint32_t>(patch, 0x7F800000, static_cast<uint32_t*>(copy));
  return scan_elements<kThreads, uint16_t>(patch, type == DType::BFloat16 ? 0x7F80 : 0x7C00,
                                           static_cast<uint16_t*>(copy));
}

__device__ inline CheckKind check_trailer(const RecorderView& recorder_view, const Slots& slots,
                                          const ChecksumTrailer& trailer, uint64_t digest) {
  if (trailer.collective != recorder_view.step.header->first_collective + slots.record) return CheckKind::Mismatch;
  if (trailer.digest != digest) return CheckKind::Diverged;
  return trailer.faulted != 0 ? CheckKind::PeerFault : CheckKind::Passed;
}

/// A collective without trailers had no kernel before it, and is entered and left at once.
__device__ inline void mark_left(const RecorderView& recorder_view, const Slots& slots, uint64_t time) {
  if (slots.data == nullptr || !slots.recorded) return;
  volatile Record& record = record_at(recorder_view, slots.record);
  if (!slots.has_trailers) record.entered_ns = time;
  record.left_ns = time;
}

template <int kThreads>
__device__ void inspect(const RecorderView& recorder_view, const Slots& slots, int index, const MatrixView* copy) {
  const int tp_rank = index % slots.tp_size;
  const int row = slots.has_trailers ? index / slots.tp_size : 0;
  const int live = live_rows(recorder_view, slots);
  Patch patch = slice_of_row(slots, tp_rank, row);
  if (!slots.has_trailers) {
    const int units = piece_units(slots, kThreads);
    patch.units = {index * units, min((index + 1) * units, live * patch.units.end)};
    patch.row_bytes = slots.row_bytes;
  }
  wait_for_earlier_kernels();
  if (row >= live || (!slots.has_trailers && patch.units.empty())) return;

  void* target =
      copy != nullptr ? static_cast<std::byte*>(copy->data) + row * copy->stride * size_of(slots.type) : nullptr;
  const Scan scan = scan_patch<kThreads>(patch, slots.type, target);
  if (threadIdx.x != 0) return;

  const bool counts = !slots.by_token || tp_rank == member_holding(slots, recorder_view.step.rows[row].token);
  CheckKind kind = slots.has_trailers
                       ? check_trailer(recorder_view, slots, trailer_of(slots, tp_rank, row), scan.digest)
                       : CheckKind::Passed;
  if (kind == CheckKind::Passed && counts && !scan.finite) kind = CheckKind::NonFinite;
  DigestAccumulator& accumulator = recorder_view.accumulators[slots.record];
  if (counts) atomicAdd(&accumulator.digest, scan.digest);
  if (kind == CheckKind::Passed) return;
  const uint32_t word = check_word(kind, slots.first_sender + tp_rank);
  atomicMax(&accumulator.check, word);
  if (kind >= CheckKind::PeerFault) {
    *recorder_view.faulted = 1;
    record_at(recorder_view, slots.record).check = word;  // at once, since the step may never end
  }
}

}  // namespace lockstep::cuda
