#pragma once

#include <algorithm>

#include "engine/base/hash.h"
#include "kernels/cuda/comm/slots.cuh"

/// How a thread block digests and checks a part of a collective.
namespace lockstep::cuda {

/// A thread loads this many bytes at once.
inline constexpr int kUnitBytes = 16;

/// Slots with trailers are inspected a row of a slice at a time, as they were digested. One without is cut into pieces
/// that have a unit for each thread across: low ones, which end soonest, until there are enough to fill a GPU.
struct Pieces {
  int width = 0;
  int height = 1;
  int across = 1;
  int count = 0;

  static Pieces of(const Slots& slots, int threads) {
    constexpr int kEnough = 256;
    constexpr int kMostRows = 16;
    if (slots.data == nullptr || !slots.recorded) return {};
    if (slots.has_trailers) return {.across = slots.tp_size, .count = slots.tp_size * slots.rows};
    const int width = threads * kUnitBytes / size_of(slots.type);
    const int across = std::max(ceil_div(slots.columns, width), 1);
    const int height = std::clamp(slots.rows * across / kEnough, 1, kMostRows);
    return {width, height, across, across * ceil_div(slots.rows, height)};
  }
};

struct Scan {
  uint64_t digest;
  bool finite;
};

/// Some columns of one row, or of several if the threads cover them in one pass.
struct Patch {
  const std::byte* start;
  Range columns;
  int rows = 1;
  int64_t row_bytes = 0;
};

__device__ inline Patch slice_of_row(const Slots& slots, int tp_rank, int row) {
  return {slot_row(slots, tp_rank, row), columns_of(slots, tp_rank)};
}

/// A thread's part of a Scan. The kernel runs after a GEMM has swept L2, so it is kept short: it waits for its own
/// code.
template <typename Bits>
class ScanSums {
 public:
  static constexpr int kOfWord = sizeof(uint32_t) / sizeof(Bits);

  /// The mask covers the exponents of a whole word.
  __device__ explicit ScanSums(uint32_t exponents) : exponents_(exponents) {}

  __device__ void add_element(int column, Bits bits) {
    mixed_ += mix_element(column, bits);
    check(bits);
  }

  __device__ void add_word(int column, uint32_t word) {
#pragma unroll
    for (int i = 0; i < kOfWord; ++i) mixed_ += mix_element(column + i, static_cast<Bits>(word >> 16 * i));
    check(word);
  }

  template <int kThreads>
  __device__ Scan of_block() const {
    return {reduce_block<kThreads>(mixed_, Sum{}) * kDigestFactor, __syncthreads_or(carries_ & 0x80008000) == 0};
  }

 private:
  /// Only the greatest exponent carries into the sign's place when it is raised by one.
  __device__ void check(uint32_t word) { carries_ |= (word & exponents_) + (exponents_ & ~(exponents_ << 1)); }

  uint32_t exponents_;
  uint64_t mixed_ = 0;
  uint32_t carries_ = 0;
};

/// The block digests the patch. If that has one row, it is copied to those columns of the row `copy`.
template <int kThreads, typename Bits>
__device__ Scan scan_elements(const Patch& patch, uint32_t exponents, Bits* copy) {
  constexpr int kCount = kUnitBytes / sizeof(Bits);
  constexpr int kAtOnce = 4;
  const Range columns = patch.columns;
  const int units = copy == nullptr || columns.begin % kCount == 0 ? columns.size() / kCount : 0;
  const int own_unit = threadIdx.x;
  const bool goes_down = patch.rows > 1;
  const int count = own_unit >= units ? 0 : goes_down ? patch.rows : ceil_div(units - own_unit, kThreads);
  const int64_t byte_step = goes_down ? patch.row_bytes : kThreads * kUnitBytes;
  const std::byte* next = patch.start + own_unit * kUnitBytes;
  int column = columns.begin + own_unit * kCount;
  ScanSums<Bits> sums(exponents);
#pragma unroll 1
  for (int left = count; left > 0; left -= kAtOnce) {
    uint4 loaded[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i, next += byte_step) {
      if (i < left) loaded[i] = *reinterpret_cast<const uint4*>(next);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i, column += goes_down ? 0 : kThreads * kCount) {
      if (i >= left) break;
      if (copy != nullptr) *reinterpret_cast<uint4*>(copy + column) = loaded[i];
      const uint32_t words[] = {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w};
#pragma unroll
      for (int word = 0; word < 4; ++word) sums.add_word(column + word * sums.kOfWord, words[word]);
    }
  }
#pragma unroll 1
  for (int index = units * kCount + threadIdx.x; index < columns.size(); index += kThreads) {
#pragma unroll 1
    for (int row = 0; row < patch.rows; ++row) {
      const Bits bits = reinterpret_cast<const Bits*>(patch.start + row * patch.row_bytes)[index];
      sums.add_element(columns.begin + index, bits);
      if (copy != nullptr) copy[columns.begin + index] = bits;
    }
  }
  return sums.template of_block<kThreads>();
}

template <int kThreads>
__device__ Scan scan_patch(const Patch& patch, DType type, void* copy) {
  if (type == DType::Float32) return scan_elements<kThreads>(patch, 0x7F800000, static_cast<uint32_t*>(copy));
  return scan_elements<kThreads>(patch, type == DType::BFloat16 ? 0x7F807F80 : 0x7C007C00,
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
__device__ void inspect(const RecorderView& recorder_view, const Slots& slots, const Pieces& pieces, int index,
                        const MatrixView* copy) {
  const int across = index % pieces.across;
  const int tp_rank = slots.has_trailers ? across : 0;
  const int row = index / pieces.across * pieces.height;
  const int rows = min(pieces.height, live_rows(recorder_view, slots) - row);
  Patch patch = slice_of_row(slots, tp_rank, row);
  if (!slots.has_trailers) {
    const int first = patch.columns.begin + across * pieces.width;
    patch = {patch.start + across * kThreads * kUnitBytes,
             {first, min(first + pieces.width, patch.columns.end)},
             rows,
             slots.row_bytes};
  }
  wait_for_earlier_kernels();
  if (rows <= 0) return;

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
