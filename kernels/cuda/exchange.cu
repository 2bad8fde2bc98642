#include <stdexcept>

#include "engine/backend/gather.h"
#include "engine/base/hash.h"
#include "kernels/cuda/device_math.cuh"
#include "kernels/cuda/exchange.h"

namespace lockstep::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kPassColumns = 4 * kThreads;
constexpr int kPieceColumns = 8 * kThreads;

__device__ uint64_t device_time_ns() {
  uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__device__ volatile Record& record_at(const Books& books, int index) {
  return books.ring[(books.step.header->first_record + index) % kRecorderCapacity];
}

__device__ int live_rows(const Books& books, const Slots& slots) {
  return slots.of_logits ? books.step.header->segments : books.step.header->live_rows;
}

__device__ std::byte* slot_row(const Slots& slots, int member, int row) {
  return slots.data + (int64_t{member} * slots.rows + row) * slots.row_bytes;
}

__device__ RowSeal& seal_of(const Slots& slots, int member, int row) {
  return reinterpret_cast<RowSeal*>(slot_row(slots, member, row) + slots.row_bytes)[-1];
}

__device__ Range columns_of(const Slots& slots, int member) {
  return slots.by_token ? Range{0, slots.columns} : Range{slots.bounds[member], slots.bounds[member + 1]};
}

__device__ int member_holding(const Slots& slots, int index) {
  int member = 0;
  while (member + 1 < slots.members && index >= slots.bounds[member + 1]) ++member;
  return member;
}

/// Sealed slots are inspected a slice at a time, as they were digested. An unsealed one is cut to spread the work.
__host__ __device__ int pieces_of(const Slots& slots) {
  if (slots.data == nullptr) return 0;
  return slots.sealed ? slots.members : ceil_div(slots.columns, kPieceColumns);
}

struct Scan {
  uint64_t digest;
  bool finite;
};

/// The block digests the elements at `source`, which stand for `columns`, and copies them to those columns of `copy`.
template <typename Bits>
__device__ Scan scan_elements(const std::byte* source, Range columns, Bits exponent_mask, Bits* copy) {
  constexpr int kCount = 16 / sizeof(Bits);
  struct alignas(16) Unit {
    Bits at[kCount];
  };
  Scan scan{0, true};
  for (int first = threadIdx.x * kCount; first < columns.size(); first += kThreads * kCount) {
    const Unit unit = reinterpret_cast<const Unit*>(source)[first / kCount];
    const int column = columns.begin + first;
    const bool copies_whole = copy != nullptr && column % kCount == 0 && column + kCount <= columns.end;
    if (copies_whole) *reinterpret_cast<Unit*>(copy + column) = unit;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (column + i >= columns.end) continue;
      scan.digest += digest_term(column + i, unit.at[i]);
      scan.finite = scan.finite && (unit.at[i] & exponent_mask) != exponent_mask;
      if (copy != nullptr && !copies_whole) copy[column + i] = unit.at[i];
    }
  }
  return {reduce_block<kThreads>(scan.digest, Sum{}), __syncthreads_and(scan.finite) != 0};
}

__device__ Scan scan_row(const std::byte* source, DType type, Range columns, void* copy) {
  if (type == DType::Float32) return scan_elements<uint32_t>(source, columns, 0x7F800000, static_cast<uint32_t*>(copy));
  return scan_elements<uint16_t>(source, columns, type == DType::BFloat16 ? 0x7F80 : 0x7C00,
                                 static_cast<uint16_t*>(copy));
}

struct SealArguments {
  Books books;
  Slots slots;
  int member;
};

__global__ void __launch_bounds__(kThreads) seal_kernel(const __grid_constant__ SealArguments args) {
  const auto& [books, slots, member] = args;
  wait_for_earlier_kernels();
  const int row = blockIdx.x;
  if (row == 0 && threadIdx.x == 0) record_at(books, slots.record).entered_ns = device_time_ns();
  if (slots.data == nullptr || row >= live_rows(books, slots)) return;
  const Scan scan = scan_row(slot_row(slots, member, row), slots.type, columns_of(slots, member), nullptr);
  if (threadIdx.x == 0) {
    seal_of(slots, member, row) = {scan.digest, books.step.header->first_collective + slots.record, *books.faulted};
  }
}

__device__ CheckKind check_seal(const Books& books, const Slots& slots, const RowSeal& seal, uint64_t digest) {
  if (seal.collective != books.step.header->first_collective + slots.record) return CheckKind::Mismatch;
  if (seal.digest != digest) return CheckKind::Diverged;
  return seal.faulted != 0 ? CheckKind::PeerFault : CheckKind::Passed;
}

/// A collective without seals had no kernel before it, and is entered and left at once.
__device__ void mark_left(const Books& books, const Slots& slots, uint64_t time) {
  if (slots.data == nullptr) return;
  volatile Record& record = record_at(books, slots.record);
  if (!slots.sealed) record.entered_ns = time;
  record.left_ns = time;
}

__device__ void inspect(const Books& books, const Slots& slots, int row, int piece, const MatrixView* copy) {
  const bool live = row < live_rows(books, slots);
  wait_for_earlier_kernels();
  if (!live) return;

  const int member = slots.sealed ? piece : 0;
  Range columns = columns_of(slots, member);
  const std::byte* source = slot_row(slots, member, row);
  if (!slots.sealed) {
    columns = {piece * kPieceColumns, min((piece + 1) * kPieceColumns, slots.columns)};
    source += columns.begin * size_of(slots.type);
  }
  void* target =
      copy != nullptr ? static_cast<std::byte*>(copy->data) + row * copy->stride * size_of(slots.type) : nullptr;
  const Scan scan = scan_row(source, slots.type, columns, target);
  if (threadIdx.x != 0) return;

  const bool counts = !slots.by_token || member == member_holding(slots, books.step.rows[row].token);
  CheckKind kind =
      slots.sealed ? check_seal(books, slots, seal_of(slots, member, row), scan.digest) : CheckKind::Passed;
  if (kind == CheckKind::Passed && counts && !scan.finite) kind = CheckKind::NonFinite;
  Tally& tally = books.tallies[slots.record];
  if (counts) atomicAdd(&tally.digest, scan.digest);
  if (kind == CheckKind::Passed) return;
  const uint32_t word = check_word(kind, slots.first_sender + member);
  atomicMax(&tally.check, word);
  if (kind >= CheckKind::PeerFault) {
    *books.faulted = 1;
    record_at(books, slots.record).check = word;  // at once, since the step may never end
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

__device__ Quad combined_quad(const Unpacking& job, int row, int column, int owner) {
  const Slots& slots = job.slots;
  if (job.combine == Combine::Select) return load_quad(slot_row(slots, owner, row), slots.type, column);
  Quad quad = load_quad(row_of<float>(job.target, row), DType::Float32, column);
  if (job.combine == Combine::Add) {
    const int member = member_holding(slots, column);
    const Quad update = load_quad(slot_row(slots, member, row), slots.type, column - slots.bounds[member]);
#pragma unroll
    for (int i = 0; i < 4; ++i) quad.at[i] += update.at[i];
  }
  return quad;
}

template <int kPasses>
__device__ void combine_and_normalize(const Books& books, const Unpacking& job, int row) {
  using Row = HiddenRow<kPasses>;
  Row hidden{.columns = job.target.columns};
  const bool live = row < books.step.header->live_rows;
  const bool normalizes = job.normed.data != nullptr;
  const int owner = live && job.combine == Combine::Select ? member_holding(job.slots, books.step.rows[row].token) : 0;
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
  Books books;
  Unpacking job;
};

/// Each row has a block that combines, and others that inspect beside it, so that checking delays nothing.
template <int kPasses>
__global__ void __launch_bounds__(kThreads) unpack_kernel(const __grid_constant__ UnpackArguments args) {
  const auto& [books, job] = args;
  let_next_kernel_start();
  const bool copies = job.combine == Combine::Copy;
  const int piece = static_cast<int>(blockIdx.y) - (copies ? 0 : 1);
  const int own_pieces = pieces_of(job.slots);
  if (piece < 0) {
    combine_and_normalize<kPasses>(books, job, blockIdx.x);
  } else {
    if (piece == 0 && blockIdx.x == 0 && threadIdx.x == kThreads - 1) {
      wait_for_earlier_kernels();
      const uint64_t now = device_time_ns();
      mark_left(books, job.passed, now);
      mark_left(books, job.slots, now);
    }
    const bool own = piece < own_pieces;
    inspect(books, own ? job.slots : job.passed, blockIdx.x, own ? piece : piece - own_pieces,
            own && copies && job.target.data != nullptr ? &job.target : nullptr);
  }
}

struct PublishArguments {
  Books books;
  int collectives;
};

__global__ void __launch_bounds__(kThreads) publish_kernel(const __grid_constant__ PublishArguments args) {
  wait_for_earlier_kernels();
  for (int index = threadIdx.x; index < args.collectives; index += kThreads) {
    Tally& tally = args.books.tallies[index];
    volatile Record& record = record_at(args.books, index);
    record.digest = tally.digest;
    if (tally.check != 0) record.check = tally.check;
    tally = {};
  }
}

struct DrillArguments {
  StepView step;
  Drill drill;
  Slots slots;
  std::byte* element;
  volatile int* reached;
};

__global__ void drill_kernel(const __grid_constant__ DrillArguments args) {
  wait_for_earlier_kernels();
  if (args.step.header->step != args.drill.step) return;
  if (args.drill.fault == DrillFault::Corrupt) {
    *reinterpret_cast<uint8_t*>(args.element) ^= 1;
  } else if (args.drill.fault == DrillFault::NaN) {
    const int rows = args.slots.of_logits ? 1 : args.step.last_rows[0] + 1;
    for (int row = 0; row < rows; ++row) store({args.element + row * args.slots.row_bytes, args.slots.type}, 0, 0, NAN);
  } else {
    *args.reached = 1;
    __threadfence_system();
    while (*args.reached != 0) __nanosleep(1000000);
  }
}

}  // namespace

void seal(Stream& stream, const Books& books, const Slots& slots, int member) {
  stream.launch(seal_kernel, {dim3(slots.rows), kThreads}, {books, slots, member});
}

void mark_entered(Stream& stream, const Books& books, int record) {
  seal(stream, books, {.rows = 1, .record = record}, 0);
}

void unpack(Stream& stream, const Books& books, const Unpacking& unpacking) {
  const bool combines = unpacking.combine != Combine::Copy;
  const int passes = combines ? ceil_div(unpacking.target.columns, kPassColumns) : 0;
  if (passes > 8) throw std::runtime_error("The CUDA back end takes hidden sizes of up to 16,384.");
  const int rows = max(unpacking.target.rows, max(unpacking.slots.rows, unpacking.passed.rows));
  const int roles = (combines ? 1 : 0) + pieces_of(unpacking.slots) + pieces_of(unpacking.passed);
  const auto kernel = passes <= 2 ? unpack_kernel<2> : passes <= 4 ? unpack_kernel<4> : unpack_kernel<8>;
  stream.launch(kernel, {dim3(rows, roles), kThreads}, {books, unpacking});
}

void publish_tallies(Stream& stream, const Books& books, int collectives) {
  if (collectives > 0) stream.launch(publish_kernel, {dim3(1), kThreads}, {books, collectives});
}

void run_drill(Stream& stream, const StepView& step, const Drill& drill, const Slots& slots, std::byte* element,
               int* reached) {
  stream.launch(drill_kernel, {dim3(1), 1}, {step, drill, slots, element, reached});
}

}  // namespace lockstep::cuda
