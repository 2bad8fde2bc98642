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
constexpr int kPieceColumns = 8 * kThreads;
constexpr int kScannedRows = 4;

__device__ volatile Record& record_at(const RecorderView& recorder_view, int index) {
  return recorder_view.ring[(recorder_view.step.header->first_record + index) % kRecorderCapacity];
}

__device__ int live_rows(const RecorderView& recorder_view, const Slots& slots) {
  return slots.of_logits ? recorder_view.step.header->chunks : recorder_view.step.header->live_rows * slots.token_rows;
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

/// Slots with trailers are inspected a slice at a time, as they were digested. One without is cut to spread the work.
__host__ __device__ int pieces_of(const Slots& slots) {
  if (slots.data == nullptr || !slots.recorded) return 0;
  return slots.has_trailers ? slots.tp_size : ceil_div(slots.columns, kPieceColumns);
}

/// Each row with a trailer has a digest of its own to match. Others are taken several at once, where there are enough.
__host__ __device__ int rows_at_once(const Slots& slots) {
  return slots.has_trailers || slots.rows < 8 * kScannedRows ? 1 : kScannedRows;
}

__host__ __device__ int inspections_of(const Slots& slots) {
  return pieces_of(slots) * ceil_div(slots.rows, rows_at_once(slots));
}

struct Scan {
  uint64_t digest;
  bool finite;
};

/// The same columns of up to kScannedRows rows.
struct Patch {
  const std::byte* start;
  Range columns;
  int rows = 1;
  int64_t row_bytes = 0;
};

/// The block digests the patch, and copies its row to those columns of `copy`.
template <typename Bits>
__device__ Scan scan_elements(const Patch& patch, Bits exponent_mask, Bits* copy) {
  constexpr int kCount = 16 / sizeof(Bits);
  struct alignas(16) Unit {
    Bits at[kCount];
  };
  const Range columns = patch.columns;
  uint64_t mixed = 0;
  uint32_t top_exponent = 0;
  for (int first = threadIdx.x * kCount; first < columns.size(); first += kThreads * kCount) {
    Unit units[kScannedRows];
#pragma unroll
    for (int row = 0; row < kScannedRows; ++row) {
      if (row < patch.rows)
        units[row] = reinterpret_cast<const Unit*>(patch.start + row * patch.row_bytes)[first / kCount];
    }
    const int column = columns.begin + first;
    const bool whole = column + kCount <= columns.end;
    const bool copies_whole = copy != nullptr && column % kCount == 0 && whole;
    if (copies_whole) *reinterpret_cast<Unit*>(copy + column) = units[0];
    const auto add = [&](int i, uint32_t bits) {
      mixed += mix_element(column + i, bits);
      top_exponent = max(top_exponent, bits & exponent_mask);
    };
#pragma unroll
    for (int row = 0; row < kScannedRows; ++row) {
      if (row >= patch.rows) break;
      if (whole && (copy == nullptr || copies_whole)) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) add(i, units[row].at[i]);
        continue;
      }
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (column + i >= columns.end) break;
        add(i, units[row].at[i]);
        if (copy != nullptr) copy[column + i] = units[row].at[i];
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
  const Scan scan = scan_patch({slot_row(slots, tp_rank, row), columns_of(slots, tp_rank)}, slots.type, nullptr);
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
  const int piece = index % pieces_of(slots);
  const int row = index / pieces_of(slots) * rows_at_once(slots);
  const int rows = min(rows_at_once(slots), live_rows(recorder_view, slots) - row);
  wait_for_earlier_kernels();
  if (rows <= 0) return;

  const int tp_rank = slots.has_trailers ? piece : 0;
  Patch patch{slot_row(slots, tp_rank, row), columns_of(slots, tp_rank), rows, slots.row_bytes};
  if (!slots.has_trailers) {
    patch.columns = {piece * kPieceColumns, min((piece + 1) * kPieceColumns, slots.columns)};
    patch.start += patch.columns.begin * size_of(slots.type);
  }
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

  template <typename Term>
  __device__ float mean_of(Term term) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < 4 * kPasses; ++i) {
      if (column_at(i / 4) + i % 4 < columns) sum += term(values[i / 4].at[i % 4]);
    }
    return reduce_block<kThreads>(sum, Sum{}) / static_cast<float>(columns);
  }
};

__device__ Quad update_quad(const Slots& slots, int row, int column) {
  const int tp_rank = member_holding(slots, column);
  return load_quad(slot_row(slots, tp_rank, row), slots.type, column - slots.bounds[tp_rank]);
}

__device__ Quad combined_quad(const Unpacking& job, int row, int column, int owner) {
  const Slots& slots = job.slots;
  if (job.combine == Combine::Select) return load_quad(slot_row(slots, owner, row), slots.type, column);
  Quad quad = job.restarts ? Quad{} : load_quad(row_of<float>(job.target, row), DType::Float32, column);
  if (job.combine == Combine::Add && job.update_norm.weight.data == nullptr) {
    const Quad update = update_quad(slots, row, column);
#pragma unroll
    for (int i = 0; i < 4; ++i) quad.at[i] += update.at[i];
  }
  return quad;
}

template <int kPasses>
__device__ void add_normalized_update(const Unpacking& job, int row, HiddenRow<kPasses>& hidden) {
  using Row = HiddenRow<kPasses>;
  Row update{.columns = hidden.columns};
  Quad gains[kPasses] = {};
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    if (Row::column_at(pass) >= hidden.columns) continue;
    update.values[pass] = update_quad(job.slots, row, Row::column_at(pass));
    gains[pass] = load_quad(job.update_norm.weight.data, DType::Float32, Row::column_at(pass));
  }
  const float factor = job.scale.data != nullptr ? *row_of<float>(job.scale, 0) : 1.0F;
  const float scale = 1.0F / sqrtf(update.mean_of([](float x) { return x * x; }) + job.update_norm.epsilon);
#pragma unroll
  for (int i = 0; i < 4 * kPasses; ++i) {
    float& value = hidden.values[i / 4].at[i % 4];
    value = fmaf(update.values[i / 4].at[i % 4] * scale, gains[i / 4].at[i % 4], value) * factor;
  }
}

template <int kPasses>
__device__ void combine_and_normalize(const RecorderView& recorder_view, const Unpacking& job, int row) {
  using Row = HiddenRow<kPasses>;
  Row hidden{.columns = job.target.columns};
  const bool live = row < recorder_view.step.header->live_rows;
  const bool normalizes = job.normed.data != nullptr;
  const int owner =
      live && job.combine == Combine::Select ? member_holding(job.slots, recorder_view.step.rows[row].token) : 0;
  Quad gains[kPasses] = {};
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    if (!normalizes || Row::column_at(pass) >= hidden.columns) continue;
    gains[pass] = load_quad(job.norm.weight.data, DType::Float32, Row::column_at(pass));
  }

  wait_for_earlier_kernels();
  if (!live && job.combine != Combine::Keep) return;
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    if (Row::column_at(pass) < hidden.columns)
      hidden.values[pass] = combined_quad(job, row, Row::column_at(pass), owner);
  }
  if (job.update_norm.weight.data != nullptr) add_normalized_update(job, row, hidden);
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    if (job.combine != Combine::Keep) store_quad(job.target, row, Row::column_at(pass), hidden.values[pass]);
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
    for (int i = 0; i < 4; ++i) quad.at[i] = fmaf((quad.at[i] - mean) * scale, gains[pass].at[i], bias.at[i]);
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
__global__ void __launch_bounds__(kThreads, kPasses <= 2 ? 2 : 1)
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
  const auto kernel = passes <= 2 ? unpack_kernel<2> : passes <= 4 ? unpack_kernel<4> : unpack_kernel<8>;
  stream.launch(kernel, {dim3(blocks), kThreads}, {recorder_view, unpacking});
}

void publish_digests(Stream& stream, const RecorderView& recorder_view, int collectives) {
  if (collectives > 0) stream.launch(publish_kernel, {dim3(1), kThreads}, {recorder_view, collectives});
}

}  // namespace lockstep::cuda
