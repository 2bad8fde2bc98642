#include "kernels/cuda/gemm/gemm_sm90.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <limits>

#include "engine/base/error.h"

namespace lockstep::cuda {
namespace {

constexpr int kArrivalCounters = 1 << 16;
constexpr int kWarpRows = 16;

struct TimedShape {
  TileShape shape;
  int cycles;  ///< For a tensor-core step, roughly, with 4-bit weights.
};

constexpr std::array<TimedShape, 5> kQuantisedShapes{
    {{{256, 128}, 280}, {{128, 128}, 150}, {{64, 128}, 110}, {{128, 64}, 85}, {{64, 64}, 60}}};

void arrange(TileWork& work, TileShape shape) {
  const int down = ceil_div(work.out.rows, shape.rows);
  const int across = ceil_div(work.out.columns, shape.weight_rows / (work.linear.gate ? 2 : 1));
  work.shares_weights = down % 2 == 0 && shape.weight_rows >= shape.rows;
  work.pairs_down = work.shares_weights ? down / 2 : down;
  work.pairs_across = work.shares_weights ? across : ceil_div(across, 2);
}

/// In cycles for each input: a multiprocessor is held up by its tensor cores, or by what it can take in. Where whole
/// waves of tiles wait for their weights instead, it also counts how long a small last wave leaves memory idle.
double estimate_time(const TileWork& work, TileShape shape, int multiprocessors) {
  constexpr double kProductsPerCycle = 2048;
  constexpr double kElementsPerCycle = 28;
  constexpr double kWeightsPerCycle = 6.4;  // for each multiprocessor, when all read
  constexpr double kRowOverhead = 1.0 / 256;
  const double tile_time = std::max(shape.rows * shape.weight_rows / kProductsPerCycle,
                                    (std::min(shape.rows, work.out.rows) + shape.weight_rows) / kElementsPerCycle);
  const double reading = shape.weight_rows / kWeightsPerCycle / ceil_div(work.out.rows, shape.rows);
  const int pairs = work.pairs() * work.segments.count;
  const int wave = multiprocessors / 2;
  const int waves = ceil_div(pairs, wave);
  const double last_reading = reading * (pairs - (waves - 1) * wave) / wave;
  const double idle = waves > 1 && reading > tile_time ? std::max(tile_time - last_reading, 0.0) : 0;
  return waves * (kRowOverhead * shape.rows + tile_time) + idle;
}

}  // namespace

Sm90Gemm::Sm90Gemm(Stream& stream, std::span<std::byte> scratch)
    : stream_(stream), scratch_(scratch), arrivals_(allocate_device<int>(kArrivalCounters)) {}

CUtensorMap Sm90Gemm::describe(const MatrixView& matrix, int box_rows) const {
  const std::array size{static_cast<cuuint64_t>(matrix.columns), static_cast<cuuint64_t>(matrix.rows)};
  const auto stride = static_cast<cuuint64_t>(matrix.stride_bytes());
  const std::array<cuuint32_t, 2> box{64, static_cast<cuuint32_t>(box_rows)};
  const std::array<cuuint32_t, 2> steps{1, 1};
  CUtensorMap tensor{};
  const CUresult status =
      cuTensorMapEncodeTiled(&tensor, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, matrix.data, size.data(), &stride, box.data(),
                             steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw environment_error("CUDA failed to describe a matrix of {} × {}: error {}.", matrix.rows, matrix.columns,
                            int{status});
  }
  return tensor;
}

BoxedMatrix Sm90Gemm::cut_into_boxes(const MatrixView& matrix, int box_rows) const {
  return {describe(matrix, box_rows), describe(matrix, (matrix.rows - 1) % box_rows + 1), matrix.rows, box_rows};
}

bool Sm90Gemm::run(MatrixView out, MatrixView in, const Linear& linear) {
  TileWork work{.out = out,
                .linear = linear,
                .segments = KSplit::of(linear.weight.inputs()),
                .partial_sums = reinterpret_cast<float*>(scratch_.data()),
                .arrivals = arrivals_.get()};
  int best = -1;
  double least_time = std::numeric_limits<double>::max();
  for (int index = 0; index < std::ssize(kTileShapes); ++index) {
    const TileShape shape = kTileShapes[index];
    arrange(work, shape);
    const int64_t rows = int64_t{2} * work.pairs() * shape.rows;
    const int64_t partial_bytes = rows * shape.weight_rows * work.segments.count * size_of(DType::Float32);
    if (work.segments.count > 1 && (partial_bytes > std::ssize(scratch_) || rows / kWarpRows > kArrivalCounters)) {
      continue;
    }
    const double time = estimate_time(work, shape, stream_.multiprocessors());
    if (time < least_time) best = index;
    least_time = std::min(least_time, time);
  }
  if (best < 0) return false;

  const TileShape shape = kTileShapes[best];
  arrange(work, shape);
  work.in = cut_into_boxes(in.first_rows(out.rows), shape.rows / (work.shares_weights ? 1 : 2));
  work.weight = cut_into_boxes(linear.weight.values.first_rows(out.columns), shape.weight_rows / work.weight_boxes());
  if (linear.gate) work.gate = cut_into_boxes(linear.gate.values.first_rows(out.columns), shape.weight_rows / 2);
  launch_tiles(stream_, best, work);
  return true;
}

void Sm90Gemm::run_quantised(MatrixView out, MatrixView in, const Linear& linear) {
  QuantisedTileWork work{.out = out,
                         .linear = linear,
                         .segments = KSplit::of(linear.weight.inputs()),
                         .partial_sums = reinterpret_cast<float*>(scratch_.data())};
  const auto arrange_as = [&](TileShape shape) {
    work.warps = shape.weight_rows / kTile;
    work.pairs_down = ceil_div(out.rows, shape.rows);
    work.pairs_across = ceil_div(out.columns, 2 * work.tile_outputs());
  };
  const auto cycles_of = [&](const TimedShape& each) {
    arrange_as(each.shape);
    return ceil_div(work.pairs(), stream_.multiprocessors() / 2) * each.cycles;
  };
  const TileShape best = std::ranges::min(kQuantisedShapes, {}, cycles_of).shape;
  arrange_as(best);
  work.in = cut_into_boxes(in.first_rows(out.rows), best.rows / 2);
  launch_quantised_tiles(stream_, best.rows, work);
}

}  // namespace lockstep::cuda
