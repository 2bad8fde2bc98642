#include <algorithm>
#include <stdexcept>

#include "engine/inference/backend/shape_limits.h"
#include "kernels/cuda/comm/inspection.cuh"
#include "kernels/cuda/comm/residual.cuh"

namespace lockstep::cuda {
namespace {

struct TrailerArguments {
  RecorderView recorder_view;
  Slots slots;
  int tp_rank;
};

__global__ void __launch_bounds__(kRowThreads) write_trailers_kernel(const __grid_constant__ TrailerArguments args) {
  const auto& [recorder_view, slots, tp_rank] = args;
  pdl_wait();
  const int row = blockIdx.x;
  if (row == 0 && threadIdx.x == 0) record_at(recorder_view, slots.record).entered_ns = device_time_ns();
  if (slots.data == nullptr || row >= live_rows(recorder_view, slots)) return;
  const Scan scan = scan_patch<kRowThreads>(slice_of_row(slots, tp_rank, row), slots.type, nullptr);
  if (threadIdx.x == 0) {
    trailer_of(slots, tp_rank, row) = {scan.digest, recorder_view.step.header->first_collective + slots.record,
                                       *recorder_view.faulted};
  }
}

struct UnpackArguments {
  RecorderView recorder_view;
  Unpacking job;
  Pieces own;
  Pieces passed;
  uint64_t row_share;  ///< Of the blocks, those that combine a row, times 2^32 and rounded up.
};

/// Each row has a block that combines. Others inspect beside them, so that checking delays nothing. The two
/// kinds are spread evenly, since one is bound by memory and the other by arithmetic.
template <typename Row, int kResidentBlocks>
__global__ void __launch_bounds__(Row::kThreads, kResidentBlocks)
    unpack_kernel(const __grid_constant__ UnpackArguments args) {
  const auto& [recorder_view, job, own_pieces, passed_pieces, row_share] = args;
  let_next_kernel_start();
  const bool copies = job.combine == Combine::Copy;
  const auto rows_before = [&](uint64_t block) { return static_cast<int>(block * row_share >> 32); };
  const int row = rows_before(blockIdx.x);
  if (rows_before(blockIdx.x + 1) > row) return combine_and_normalize<Row>(recorder_view, job, row);
  const int index = blockIdx.x - row;
  if (index == 0 && threadIdx.x == Row::kThreads - 1) {
    wait_for_earlier_kernels();
    const uint64_t now = device_time_ns();
    mark_left(recorder_view, job.passed, now);
    mark_left(recorder_view, job.slots, now);
  }
  const bool own = index < own_pieces.count;
  inspect<Row::kThreads>(recorder_view, own ? job.slots : job.passed, own ? own_pieces : passed_pieces,
                         own ? index : index - own_pieces.count,
                         own && copies && job.target.data != nullptr ? &job.target : nullptr);
}

/// Returns false if the rows are too wide.
template <typename Row, int kResidentBlocks>
bool try_unpack(Stream& stream, UnpackArguments args) {
  const Unpacking& job = args.job;
  const bool combines = job.combine != Combine::Copy;
  if (combines && job.target.columns > Row::kMostColumns) return false;
  args.own = Pieces::of(job.slots, Row::kThreads);
  args.passed = Pieces::of(job.passed, Row::kThreads);
  const uint64_t rows = combines ? job.target.rows : 0;
  const uint64_t blocks = rows + args.own.count + args.passed.count;
  if (blocks > 0) args.row_share = ceil_div(rows << 32, blocks);
  stream.launch(unpack_kernel<Row, kResidentBlocks>, {dim3(blocks), Row::kThreads}, args);
  return true;
}

struct PublishArguments {
  RecorderView recorder_view;
  int collectives;
};

__global__ void __launch_bounds__(kRowThreads) publish_kernel(const __grid_constant__ PublishArguments args) {
  wait_for_earlier_kernels();
  for (int index = threadIdx.x; index < args.collectives; index += kRowThreads) {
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
  stream.launch(write_trailers_kernel, {dim3(slots.rows), kRowThreads}, {recorder_view, slots, tp_rank});
}

void mark_entered(Stream& stream, const RecorderView& recorder_view, int record) {
  write_trailers(stream, recorder_view, {.rows = 1, .record = record}, 0);
}

void unpack(Stream& stream, const RecorderView& recorder_view, const Unpacking& unpacking) {
  constexpr int kMostFewRows = 64;
  const UnpackArguments args{recorder_view, unpacking};
  if (std::max({unpacking.target.rows, unpacking.slots.rows, unpacking.passed.rows}) > kMostFewRows) {
    if (try_unpack<HiddenRow<256, 4>, 4>(stream, args) || try_unpack<HiddenRow<256, 8>, 2>(stream, args)) return;
  }
  static_assert(HiddenRow<kRowThreads, 8>::kMostColumns == kMaxGpuHiddenSize);
  if (try_unpack<HiddenRow<kRowThreads, 2>, 2>(stream, args) ||
      try_unpack<HiddenRow<kRowThreads, 3>, 2>(stream, args) ||
      try_unpack<HiddenRow<kRowThreads, 4>, 1>(stream, args) || try_unpack<HiddenRow<kRowThreads, 8>, 1>(stream, args))
    return;
  throw std::logic_error("A hidden size beyond kMaxGpuHiddenSize was planned.");
}

void publish_digests(Stream& stream, const RecorderView& recorder_view, int collectives) {
  if (collectives > 0) stream.launch(publish_kernel, {dim3(1), kRowThreads}, {recorder_view, collectives});
}

}  // namespace lockstep::cuda
