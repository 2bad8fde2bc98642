// The grouped GEMM of experts for many rows on Hopper, with the sums of expert_gemm.cu. Each warp group has 64 of a
// tile's pairs as operand A, and all of the block's weights as operand B. TMA cannot gather rows, so threads copy.

#include "kernels/cuda/moe/expert_block.cuh"
#include "kernels/cuda/primitives/sm90.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kRows = Tiling::kManyRows;
constexpr int kWeightRows = 256;
constexpr int kGroupRows = 64;
constexpr int kThreads = kRows / kGroupRows * kGroupThreads;
constexpr int kStages = 4;
constexpr int kStageBytes = (kWeightRows + kRows) * kBoxRowBytes;
constexpr int kRowUnits = kBoxRowBytes / kCopyUnitBytes;
constexpr int kRowsAtOnce = kThreads / kRowUnits;

/// A thread's part in filling a box, chunk after chunk: one unit of every kRowsAtOnce-th row.
template <int kBoxRows>
class BoxFeed {
 public:
  /// `start_of` gives where a row begins. Rows from `rows` on are left as they are.
  template <typename StartOf>
  __device__ BoxFeed(int rows, int inputs, StartOf start_of) : rows_(rows), inputs_(inputs) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) sources_[i] = start_of(min(first_row() + i * kRowsAtOnce, rows - 1));
  }

  __device__ void copy(uint32_t box, int chunk) const {
    if (chunk * kBoxColumns >= inputs_) return;
    const int unit = threadIdx.x % kRowUnits;
    const int input = chunk * kBoxColumns + unit * kCopyUnitBytes / 2;
    const bool exists = input < inputs_;
    const uint32_t target = box + first_row() * kBoxRowBytes + (unit ^ first_row() % 8) * kCopyUnitBytes;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (first_row() + i * kRowsAtOnce < rows_)
        copy_unit_or_zeros(target + i * kRowsAtOnce * kBoxRowBytes, sources_[i] + (exists ? 2 * input : 0), exists);
    }
  }

 private:
  static constexpr int kCount = kBoxRows / kRowsAtOnce;

  __device__ static int first_row() { return threadIdx.x % kThreads / kRowUnits; }

  const std::byte* sources_[kCount];
  int rows_;
  int inputs_;
};

/// Leaves them as [row][weight row].
__device__ void spread_sums(const ExpertWork& work, const float (&sums)[kWeightRows / 2], int rows, float* results) {
  const int lane = threadIdx.x % kWarp;
  const int first_row = threadIdx.x / kWarp * kTile;
  if (first_row >= rows) return;
  results += (first_row + lane / 4) * work.sum_stride() + lane % 4 * 2;
#pragma unroll
  for (int i = 0; i < kWeightRows / 2; i += 2)
    *reinterpret_cast<float2*>(results + i / 2 % 2 * 8 * work.sum_stride() + i / 4 * 8) = {sums[i], sums[i + 1]};
}

template <DType kType>
__global__ void __launch_bounds__(kThreads, 1) expert_tile_kernel(const __grid_constant__ ExpertWork work) {
  extern __shared__ __align__(16) std::byte memory[];
  __shared__ TileRows<kRows> lists;
  const ExpertTile tile = begin_tile(work);
  if (tile.rows == 0) return;

  const uint32_t ring = round_up<uint32_t>(shared_address(memory), kBoxAlignment);
  const auto weight_box = [&](int chunk) { return ring + chunk % kStages * kStageBytes; };
  const auto row_box = [&](int chunk) { return weight_box(chunk) + kWeightRows * kBoxRowBytes; };
  constexpr int kAhead = kStages - 1;
  const BoxFeed<kWeightRows> weights(kWeightRows, work.inputs, [&](int row) {
    const TileSource source = find_weights(work, tile.expert, row / kTile);
    return source.start + row % kTile * source.row_bytes;
  });
  for (int chunk = 0; chunk < kAhead; ++chunk) weights.copy(weight_box(chunk), chunk);
  lists.read(work, tile);
  const BoxFeed<kRows> rows(tile.rows, work.inputs,
                            [&](int row) { return row_of<std::byte, uint16_t>(work.call.in, lists.inputs[row]); });
  wait_for_earlier_kernels();
  for (int chunk = 0; chunk < kAhead; ++chunk) {
    rows.copy(row_box(chunk), chunk);
    close_copy_group();
  }

  const int own_rows = uniform_warp() * kWarp / kGroupThreads * kGroupRows * kBoxRowBytes;
  float sums[kWeightRows / 2];
#pragma unroll 1
  for (int chunk = 0; chunk * kBoxColumns < work.inputs; ++chunk) {
    wait_for_copies<kAhead - 1>();
    fence_proxy_async();
    __syncthreads();
    const uint64_t a = box_operand(row_box(chunk) + own_rows);
    const uint64_t b = box_operand(weight_box(chunk));
    wgmma_fence();
#pragma unroll
    for (int input = 0; input < kBoxColumns; input += kTile)
      group_multiply_add<kType>(sums, moved_operand(a, 2 * input), moved_operand(b, 2 * input), chunk + input > 0);
    wgmma_commit();
    weights.copy(weight_box(chunk + kAhead), chunk + kAhead);
    rows.copy(row_box(chunk + kAhead), chunk + kAhead);
    close_copy_group();
    wgmma_wait<0>();
    pin(sums);
  }

  __syncthreads();
  spread_sums(work, sums, tile.rows, reinterpret_cast<float*>(memory));
  __syncthreads();
  finish_rows(work, tile, lists.pairs, reinterpret_cast<const float*>(memory));
}

}  // namespace

void expert_gemm_sm90(Stream& stream, const ExpertCall& call) {
  const ExpertWork work = ExpertWork::of(call, kWeightRows / kTile);
  const dim3 grid(ceil_div(call.layer.outputs, work.outputs()),
                  Tiling::of(stream, call.routing, call.rows()).most_tiles);
  stream.launch(
      call.in.type == DType::BFloat16 ? expert_tile_kernel<DType::BFloat16> : expert_tile_kernel<DType::Float16>,
      {grid, kThreads, kStages * kStageBytes + kBoxAlignment}, work);
}

}  // namespace lockstep::cuda
