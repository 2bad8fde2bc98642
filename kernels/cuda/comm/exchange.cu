#include <stdexcept>

#include "engine/base/hash.h"
#include "engine/inference/backend/gather.h"
#include "engine/inference/backend/shape_limits.h"
#include "kernels/cuda/comm/exchange.h"
#include "kernels/cuda/primitives/device_math.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kPassColumns = 4 * kThreads;
constexpr int kUnitBytes = 16;

__device__ volatile Record& record_at(const RecorderView& recorder_view, int index) {
  return recorder_view.ring[(recorder_view.step.header->first_record + index) % kRecorderCapacity];
}

__device__ int live_rows(const RecorderView& recorder_view, const Slots& slots) {
  return slots.of_logits ? recorder_view.step.header->logit_rows
                         : recorder_view.step.header->live_rows * slots.token_rows;
}

__device__ std::byte* slot_row(const Slots& slots, int tp_rank, int row) {
  return slots.data + (int64_t{tp_rank} * slots.rows + row) * slots.row_bytes;
}

__device__ ChecksumTrailer& trailer_of(const Slots& slots, int tp_rank, int row) {
  return reinterpret_cast<ChecksumTrailer*>(slot_row(slots, tp_rank, row) + slots.row_bytes)[-1];
}

__device__ Range columns_of(const Slots& slots, int tp_rank) {
  return slots.by_token ? Range{0, slots.columns} : Range{slots.bounds[tp_rank], slots.bounds[tp_rank + 1]};
}

__device__ int member_holding(const Slots& slots, int index) {
  int tp_rank = 0;
  while (tp_rank + 1 < slots.tp_size && index >= slots.bounds[tp_rank + 1]) ++tp_rank;
  return tp_rank;
}

__host__ __device__ int units_in(int columns, DType type) { return ceil_div(columns, type == DType::Float32 ? 4 : 8); }

/// Slots with trailers are inspected a row of a slice at a time, as they were digested. One without is cut into pieces
/// of so many units, whatever its rows: small ones, which end soonest, until there are enough to fill a GPU.
__host__ __device__ int piece_units(const Slots& slots) {
  constexpr int kEnoughPieces = 512;
  constexpr int kMostThreadUnits = 8;
  const int thread_units = slots.rows * units_in(slots.columns, slots.type) / (kEnoughPieces * kThreads);
  return kThreads * min(max(thread_units, 1), kMostThreadUnits);
}

__host__ __device__ int inspections_of(const Slots& slots) {
  if (slots.data == nullptr || !slots.recorded) return 0;
  if (slots.has_trailers) return slots.tp_size * slots.rows;
  return ceil_div(slots.rows * units_in(slots.columns, slots.type), piece_units(slots));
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

__device__ Patch slice_of_row(const Slots& slots, int tp_rank, int row) {
  const Range columns = columns_of(slots, tp_rank);
  return {slot_row(slots, tp_rank, row), columns, {0, units_in(columns.size(), slots.type)}};
}

/// The block digests the patch, and copies it to those columns of the row `copy`.
template <typename Bits>
__device__ Scan scan_elements(const Patch& patch, Bits exponent_mask, Bits* copy) {
  constexpr int kCount = kUnitBytes / sizeof(Bits);
  constexpr int kAtOnce = 4;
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

__device__ Scan scan_patch(const Patch& patch, DType type, void* copy) {
  if (type == DType::Float32) return scan_elements<uint32_t>(patch, 0x7F800000, static_cast<uint32_t*>(copy));
  return scan_elements<uint16_t>(patch, type == DType::BFloat16 ? 0x7F80 : 0x7C00, static_cast<uint16_t*>(copy));
}

struct TrailerArguments {
  RecorderView recorder_view;
  Slots slots;
  int tp_rank;
};

__global__ void __launch_bounds__(kThreads) write_trailers_kernel(const __grid_constant__ TrailerArguments args) {
  const auto& [recorder_view, slots, tp_rank] = args;
  pdl_wait();
  const int row = blockIdx.x;
  if (row == 0 && threadIdx.x == 0) record_at(recorder_view, slots.record).entered_ns = device_time_ns();
  if (slots.data == nullptr || row >= live_rows(recorder_view, slots)) return;
  const Scan scan = scan_patch(slice_of_row(slots, tp_rank, row), slots.type, nullptr);
  if (threadIdx.x == 0) {
    trailer_of(slots, tp_rank, row) = {scan.digest, recorder_view.step.header->first_collective + slots.record,
                                       *recorder_view.faulted};
  }
}

__device__ CheckKind check_trailer(const RecorderView& recorder_view, const Slots& slots,
                                   const ChecksumTrailer& trailer, uint64_t digest) {
  if (trailer.collective != recorder_view.step.header->first_collective + slots.record) return CheckKind::Mismatch;
  if (trailer.digest != digest) return CheckKind::Diverged;
  return trailer.faulted != 0 ? CheckKind::PeerFault : CheckKind::Passed;
}

/// A collective without trailers had no kernel before it, and is entered and left at once.
__device__ void mark_left(const RecorderView& recorder_view, const Slots& slots, uint64_t time) {
  if (slots.data == nullptr || !slots.recorded) return;
  volatile Record& record = record_at(recorder_view, slots.record);
  if (!slots.has_trailers) record.entered_ns = time;
  record.left_ns = time;
}

__device__ void inspect(const RecorderView& recorder_view, const Slots& slots, int index, const MatrixView* copy) {
  const int tp_rank = index % slots.tp_size;
  const int row = slots.has_trailers ? index / slots.tp_size : 0;
  const int live = live_rows(recorder_view, slots);
  Patch patch = slice_of_row(slots, tp_rank, row);
  if (!slots.has_trailers) {
    patch.units = {index * piece_units(slots), min((index + 1) * piece_units(slots), live * patch.units.end)};
    patch.row_bytes = slots.row_bytes;
  }
  wait_for_earlier_kernels();
  if (row >= live || (!slots.has_trailers && patch.units.empty())) return;

  void* target =
      copy != nullptr ? static_cast<std::byte*>(copy->data) + row * copy->stride * size_of(slots.type) : nullptr;
  const Scan scan = scan_patch(patch, slots.type, target);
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

/// A thread holds columns 4t to 4t + 3 of each pass of kPassColumns. It adds its own in order, and reduce_block adds
/// the threads': the one order of a norm's sums, with or without a collective before it.
template <int kPasses>
struct HiddenRow {
  Quad values[kPasses];
  int columns;

  __device__ static int column_at(int pass) { return pass * kPassColumns + 4 * threadIdx.x; }

  /// Zeros, for a null `row`.
  __device__ static HiddenRow of(const float* row, int columns) {
    HiddenRow own{.columns = columns};
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (row != nullptr && column_at(pass) < columns)
        own.values[pass] = load_quad(row, DType::Float32, column_at(pass));
    }
    return own;
  }

  __device__ float& operator[](int i) { return values[i / 4].at[i % 4]; }
  __device__ float operator[](int i) const { return values[i / 4].at[i % 4]; }

  template <typename Term>
  __device__ float mean_of(Term term) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 4 * kPasses; ++i) {
      if (column_at(i / 4) + i % 4 < columns) sum += term((*this)[i]);
    }
    return reduce_block<kThreads>(sum, Sum{}) / static_cast<float>(columns);
  }
};

/// The row of the slots, or that of the slot `owner` if one spans all columns. Every load is on its way before the
/// first is used.
template <int kPasses>
__device__ HiddenRow<kPasses> gathered_row(const Slots& slots, int row, int columns, int owner) {
  using Row = HiddenRow<kPasses>;
  const auto source_at = [&](int pass, int element_bytes) {
    const int column = Row::column_at(pass) < columns ? Row::column_at(pass) : 0;
    const int tp_rank = slots.by_token ? owner : member_holding(slots, column);
    return slot_row(slots, tp_rank, row) + (column - columns_of(slots, tp_rank).begin) * element_bytes;
  };
  Row gathered{.columns = columns};
  if (slots.type == DType::Float32) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass)
      gathered.values[pass] = *reinterpret_cast<const Quad*>(source_at(pass, sizeof(float)));
    return gathered;
  }
  uint2 bits[kPasses];
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass)
    bits[pass] = *reinterpret_cast<const uint2*>(source_at(pass, sizeof(uint16_t)));
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) gathered.values[pass] = widen_quad(bits[pass], slots.type);
  return gathered;
}

template <int kPasses>
__device__ void add_normalized(const Unpacking& job, const HiddenRow<kPasses>& update, HiddenRow<kPasses>& hidden) {
  const auto gains = HiddenRow<kPasses>::of(row_of<float>(job.update_norm.weight, 0), hidden.columns);
  const float factor = job.scale.data != nullptr ? *row_of<float>(job.scale, 0) : 1.0F;
  const float scale = 1.0F / sqrtf(update.mean_of([](float x) { return x * x; }) + job.update_norm.epsilon);
#pragma unroll
  for (int i = 0; i < 4 * kPasses; ++i) hidden[i] = fmaf(update[i] * scale, gains[i], hidden[i]) * factor;
}

template <int kPasses>
__device__ void combine_and_normalize(const RecorderView& recorder_view, const Unpacking& job, int row) {
  using Row = HiddenRow<kPasses>;
  const int columns = job.target.columns;
  const bool live = row < recorder_view.step.header->live_rows;
  const bool normalizes = job.normed.data != nullptr;
  const int owner =
      live && job.combine == Combine::Select ? member_holding(job.slots, recorder_view.step.rows[row].token) : 0;
  const Row gains = Row::of(normalizes ? row_of<float>(job.norm.weight, 0) : nullptr, columns);
  const bool has_update_norm = job.update_norm.weight.data != nullptr;
  if (has_update_norm && threadIdx.x == 0) prefetch_run_to_l2(job.update_norm.weight.data, columns / 4 * sizeof(Quad));

  wait_for_earlier_kernels();
  if (!live && job.combine != Combine::Keep) return;
  Row hidden =
      Row::of(job.restarts || job.combine == Combine::Select ? nullptr : row_of<float>(job.target, row), columns);
  if (job.combine != Combine::Keep) {
    const Row update = gathered_row<kPasses>(job.slots, row, columns, owner);
    if (has_update_norm) {
      add_normalized(job, update, hidden);
    } else {
#pragma unroll
      for (int i = 0; i < 4 * kPasses; ++i) hidden[i] = job.combine == Combine::Add ? hidden[i] + update[i] : update[i];
    }
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) store_quad(job.target, row, Row::column_at(pass), hidden.values[pass]);
  }
  if (!normalizes) return;

  const float mean = job.norm.kind == NormKind::Layer ? hidden.mean_of([](float x) { return x; }) : 0;
  const float variance = hidden.mean_of([mean](float x) { return (x - mean) * (x - mean); });
  const float scale = 1.0F / sqrtf(variance + job.norm.epsilon);
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    const int column = Row::column_at(pass);
    if (column >= hidden.columns) continue;
    const Quad bias = job.norm.bias.data != nullptr ? load_quad(job.norm.bias.data, DType::Float32, column) : Quad{};
    Quad& quad = hidden.values[pass];
#pragma unroll
    for (int i = 0; i < 4; ++i) quad.at[i] = fmaf((quad.at[i] - mean) * scale, gains.values[pass].at[i], bias.at[i]);
    store_quad(job.normed, row, column, quad);
  }
}

struct UnpackArguments {
  RecorderView recorder_view;
  Unpacking job;
};

/// Each row has a block that combines. Others inspect beside them, so that checking delays nothing. The two
/// kinds are spread evenly, since one is bound by memory and the other by arithmetic.
template <int kPasses>
__global__ void __launch_bounds__(kThreads, kPasses <= 3 ? 2 : 1)
    unpack_kernel(const __grid_constant__ UnpackArguments args) {
  const auto& [recorder_view, job] = args;
  let_next_kernel_start();
  const bool copies = job.combine == Combine::Copy;
  const unsigned rows = copies ? 0 : job.target.rows;
  const auto rows_before = [&](uint64_t block) {
    return static_cast<int>(ceil_div<uint64_t>(block * rows, gridDim.x));
  };
  const int row = rows_before(blockIdx.x);
  if (rows_before(blockIdx.x + 1) > row) return combine_and_normalize<kPasses>(recorder_view, job, row);
  const int index = blockIdx.x - row;
  if (index == 0 && threadIdx.x == kThreads - 1) {
    wait_for_earlier_kernels();
    const uint64_t now = device_time_ns();
    mark_left(recorder_view, job.passed, now);
    mark_left(recorder_view, job.slots, now);
  }
  const int own_count = inspections_of(job.slots);
  const bool own = index < own_count;
  inspect(recorder_view, own ? job.slots : job.passed, own ? index : index - own_count,
          own && copies && job.target.data != nullptr ? &job.target : nullptr);
}

struct PublishArguments {
  RecorderView recorder_view;
  int collectives;
};

__global__ void __launch_bounds__(kThreads) publish_kernel(const __grid_constant__ PublishArguments args) {
  wait_for_earlier_kernels();
  for (int index = threadIdx.x; index < args.collectives; index += kThreads) {
    DigestAccumulator& accumulator = args.recorder_view.accumulators[index];
    volatile Record& record = record_at(args.recorder_view, index);
    record.digest = accumulator.digest;
    if (accumulator.check != 0) record.check = accumulator.check;
    accumulator = {};
  }
}

}  // namespace

Unpacking adding(const Slots& slots, const Residual& residual) {
  const bool normalizes = residual.norm != nullptr;
  return {slots,
          Combine::Add,
          residual.hidden,
          normalizes ? *residual.norm : Norm{},
          normalizes ? residual.normed : MatrixView{},
          residual.update_norm != nullptr ? *residual.update_norm : Norm{},
          residual.scale,
          residual.restarts};
}

void write_trailers(Stream& stream, const RecorderView& recorder_view, const Slots& slots, int tp_rank) {
  stream.launch(write_trailers_kernel, {dim3(slots.rows), kThreads}, {recorder_view, slots, tp_rank});
}

void mark_entered(Stream& stream, const RecorderView& recorder_view, int record) {
  write_trailers(stream, recorder_view, {.rows = 1, .record = record}, 0);
}

void unpack(Stream& stream, const RecorderView& recorder_view, const Unpacking& unpacking) {
  const bool combines = unpacking.combine != Combine::Copy;
  const int passes = combines ? ceil_div(unpacking.target.columns, kPassColumns) : 0;
  static_assert(kMaxGpuHiddenSize == 8 * kPassColumns);
  if (passes > 8) throw std::logic_error("A hidden size beyond kMaxGpuHiddenSize was planned.");
  const int blocks =
      (combines ? unpacking.target.rows : 0) + inspections_of(unpacking.slots) + inspections_of(unpacking.passed);
  const auto kernel = passes <= 2   ? unpack_kernel<2>
                      : passes == 3 ? unpack_kernel<3>
                      : passes == 4 ? unpack_kernel<4>
                                    : unpack_kernel<8>;
  stream.launch(kernel, {dim3(blocks), kThreads}, {recorder_view, unpacking});
}

void publish_digests(Stream& stream, const RecorderView& recorder_view, int collectives) {
  if (collectives > 0) stream.launch(publish_kernel, {dim3(1), kThreads}, {recorder_view, collectives});
}

}  // namespace lockstep::cuda
