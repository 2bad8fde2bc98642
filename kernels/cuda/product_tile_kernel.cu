// The product for many rows on Hopper. A thread block stays on its multiprocessor and takes tile after tile. One thread
// keeps a ring of stages full by tensor copies, and a group of four warps multiplies each 64 rows.

#include <iterator>
#include <utility>

#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/product_tile.h"
#include "kernels/cuda/product_tile_epilogue.cuh"

namespace lockstep::cuda {
namespace {

template <int kShape>
struct Layout {
  static constexpr int kRows = kTileShapes[kShape].rows;
  static constexpr int kWeightRows = kTileShapes[kShape].weight_rows;
  static constexpr int kGroups = kRows / 64;
  static constexpr int kWarps = 4 * kGroups;

  /// Registers move only between whole groups, and two that multiply need those of a third.
  static constexpr int kThreads = kGroups == 1 ? kGroupThreads + kWarp : 3 * kGroupThreads;

  /// Every stage costs two barriers, so small tiles put two chunks of the inputs in each.
  static constexpr int kChunks = kRows + kWeightRows <= 128 ? 2 : 1;
  static constexpr int kInputBytes = kRows * kBoxRowBytes;
  static constexpr int kChunkBytes = (kRows + kWeightRows) * kBoxRowBytes;
  static constexpr int kStageBytes = kChunks * kChunkBytes;
  static constexpr int kStageInputs = kChunks * kBoxColumns;
  static constexpr int kStages = 200 * 1024 / kStageBytes;
  static constexpr int kSharedBytes = kStages * (kStageBytes + 16) + kBoxAlignment;
};

/// A place in the ring, as the copying thread or a multiplying one goes round it.
template <typename L>
struct Ring {
  uint32_t start;
  int slot = 0;
  int parity = 0;

  __device__ uint32_t chunk(int index) const { return start + slot * L::kStageBytes + index * L::kChunkBytes; }
  __device__ CopyBarrier filled() const { return {start + L::kStages * L::kStageBytes + slot * 16}; }
  __device__ CopyBarrier emptied() const { return {filled().address + 8}; }
  __device__ void advance() {
    if (++slot < L::kStages) return;
    slot = 0;
    parity ^= 1;
  }
};

/// One segment of one tile. Rows change fastest, so that the blocks that need the same weights run together.
template <typename L>
struct Task {
  int tile;
  int segment;
  int first_row;
  Range outputs;
  int first_input;
  int stages;
  int copied_rows;  ///< Of inputs and weights, into each stage.

  __device__ int input_of(int stage) const { return first_input + stage * L::kStageInputs; }

  __device__ Task(const TileWork& work, int index) {
    const int member = blockIdx.x % 2;
    const int pair = index % work.pairs();
    const int down = pair % work.pairs_down;
    const int across = pair / work.pairs_down;
    const int width = work.linear.gate.data != nullptr ? L::kWeightRows / 2 : L::kWeightRows;
    tile = 2 * pair + member;
    segment = index / work.pairs();
    first_row = (work.shares_weights ? 2 * down + member : down) * L::kRows;
    outputs.begin = (work.shares_weights ? across : 2 * across + member) * width;
    outputs.end = min(outputs.begin + width, work.out.columns);
    first_input = segment * work.segments.length;
    stages = ceil_div(work.segments.length_of(segment), L::kStageInputs);
    copied_rows = min(work.out.rows - first_row, L::kRows) + max(outputs.size(), 0) * (L::kWeightRows / width);
  }
};

template <typename L, typename Visit>
__device__ void for_each_task(const TileWork& work, Visit visit) {
  for (int index = blockIdx.x / 2; index < work.pairs() * work.segments.count; index += gridDim.x / 2) {
    visit(Task<L>(work, index));
  }
}

template <typename L>
__device__ void copy_tiles(const TileWork& work, Ring<L> ring) {
  const int member = blockIdx.x % 2;
  const bool gated = work.linear.gate.data != nullptr;
  const uint64_t input_policy = ordinary_policy();
  const uint64_t weight_policy = work.pairs_down == 1 ? read_once_policy() : input_policy;
  const auto copy = [&](const Ring<L>& place, int offset, const BoxedMatrix& matrix, int row, int input, bool to_pair,
                        uint64_t policy) {
    if (row >= matrix.rows) return;
    const CUtensorMap& box = row + matrix.box_rows <= matrix.rows ? matrix.whole_box : matrix.last_box;
#pragma unroll
    for (int chunk = 0; chunk < L::kChunks; ++chunk) {
      copy_box(place.chunk(chunk) + offset, box, row, input + chunk * kBoxColumns, place.filled(), to_pair, policy);
    }
  };
  const auto copy_weights = [&](const Ring<L>& place, const Task<L>& task, int stage) {
    constexpr int kHalf = L::kWeightRows / 2;
    place.filled().arrive_expecting(task.copied_rows * L::kChunks * kBoxRowBytes);
    for (int box = 0; box < work.weight_boxes(); ++box) {
      if (work.shares_weights && box != member) continue;
      copy(place, L::kInputBytes + box * kHalf * kBoxRowBytes, gated && box == 1 ? work.gate : work.weight,
           task.outputs.begin + (gated ? 0 : box * kHalf), task.input_of(stage), work.shares_weights, weight_policy);
    }
  };

  // The first weights need not wait for the kernel before.
  const Task<L> first(work, blockIdx.x / 2);
  int ahead = min(first.stages, L::kStages);
  for (int stage = 0; stage < ahead; ++stage) copy_weights({ring.start, stage}, first, stage);
  prefetch_description(work.in.whole_box);
  prefetch_description(work.in.last_box);
  wait_for_earlier_kernels();

  const int own_rows = work.shares_weights ? 0 : member * L::kRows / 2;
  for_each_task<L>(work, [&](const Task<L>& task) {
    for (int stage = 0; stage < task.stages; ++stage, ring.advance()) {
      if (stage >= ahead) {
        ring.emptied().wait(ring.parity ^ 1);
        copy_weights(ring, task, stage);
      }
      copy(ring, own_rows * kBoxRowBytes, work.in, task.first_row + own_rows, task.input_of(stage),
           !work.shares_weights, input_policy);
    }
    ahead = 0;
  });
}

/// Each segment's warp leaves its sums in memory. Returns true in the last to do so, with all of them added in order.
template <typename L, int kCount>
__device__ bool merge_segments(const TileWork& work, const Task<L>& task, float (&sums)[kCount]) {
  constexpr int kStride = L::kWarps * kWarp;
  const int segments = work.segments.count;
  const auto saved = [&](int segment) {
    return reinterpret_cast<float4*>(work.partial_sums) +
           (int64_t{task.tile} * segments + segment) * (kCount / 4 * kStride) + threadIdx.x;
  };
  float4* own = saved(task.segment);
#pragma unroll
  for (int i = 0; i < kCount; i += 4) __stcg(own + i / 4 * kStride, {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]});
  __syncwarp();
  bool last = false;
  if (threadIdx.x % kWarp == 0)
    last = arrive_last(work.arrivals + task.tile * L::kWarps + threadIdx.x / kWarp, segments);
  if (!__any_sync(kAllLanes, last)) return false;
  __syncwarp();

#pragma unroll
  for (float& sum : sums) sum = -0.0F;  // which any sum replaces exactly
  for (int segment = 0; segment < segments; ++segment) {
    const float4* part = saved(segment);
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      const float4 quad = __ldcg(part + i / 4 * kStride);
      sums[i] += quad.x;
      sums[i + 1] += quad.y;
      sums[i + 2] += quad.z;
      sums[i + 3] += quad.w;
    }
  }
  return true;
}

template <DType kType, typename L>
__device__ void multiply_tiles(const TileWork& work, Ring<L> ring) {
  const int lane = threadIdx.x % kWarp;
  const int group = __shfl_sync(kAllLanes, threadIdx.x / kGroupThreads, 0);
  const auto release = [&](CopyBarrier emptied) {
    if (lane < 2) emptied.arrive_in_block(lane);
  };
  wait_for_earlier_kernels();
  for_each_task<L>(work, [&](const Task<L>& task) {
    float sums[L::kWeightRows / 2] = {};
    CopyBarrier previous{};
    pin(sums);
    for (int stage = 0; stage < task.stages; ++stage, ring.advance()) {
      ring.filled().wait(ring.parity);
      open_group_products();
#pragma unroll
      for (int step = 0; step < L::kStageInputs / kTile; ++step) {
        const uint32_t columns = ring.chunk(step * kTile / kBoxColumns) + step * kTile % kBoxColumns * 2;
        group_multiply_add<kType>(sums, box_operand(columns + group * 64 * kBoxRowBytes),
                                  box_operand(columns + L::kInputBytes));
      }
      close_group_products();
      wait_for_group_products<1>();
      if (stage > 0) release(previous);
      previous = ring.emptied();
    }
    wait_for_group_products<0>();
    pin(sums);
    release(previous);
    if (work.segments.count > 1 && !merge_segments(work, task, sums)) return;
    finish_tile<kType>(work.out, work.linear, task.first_row + threadIdx.x / kWarp * 16, task.outputs, sums);
  });
}

template <DType kType, int kShape>
__global__ void __cluster_dims__(2) __launch_bounds__(Layout<kShape>::kThreads, 1)
    tile_kernel(const __grid_constant__ TileWork work) {
  using L = Layout<kShape>;
  extern __shared__ uint4 shared_units[];
  const Ring<L> ring{round_up<uint32_t>(shared_address(shared_units), kBoxAlignment)};
  if (threadIdx.x < L::kStages) {
    const Ring<L> place{ring.start, static_cast<int>(threadIdx.x)};
    place.filled().start(1);
    place.emptied().start(2 * L::kWarps);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __syncwarp();
  synchronize_cluster();
  let_next_kernel_start();

  // Neither block of a pair may end while the other can still signal it.
  if (threadIdx.x >= L::kWarps * kWarp) {
    if constexpr (L::kGroups == 2) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == L::kWarps * kWarp) copy_tiles(work, ring);
    __syncwarp();
    synchronize_cluster();
  } else {
    if constexpr (L::kGroups == 2) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    multiply_tiles<kType>(work, ring);
    __syncwarp();
    synchronize_cluster();
  }
}

template <int kShape>
void launch(Stream& stream, const TileWork& work) {
  const int pairs = std::min(work.pairs() * work.segments.count, stream.multiprocessors() / 2);
  stream.launch(work.linear.weight.type == DType::BFloat16 ? tile_kernel<DType::BFloat16, kShape>
                                                           : tile_kernel<DType::Float16, kShape>,
                {dim3(2 * pairs), Layout<kShape>::kThreads, Layout<kShape>::kSharedBytes}, work);
}

template <int... kShapes>
void launch_one_of(std::integer_sequence<int, kShapes...> /*shapes*/, Stream& stream, int shape, const TileWork& work) {
  ((shape == kShapes ? launch<kShapes>(stream, work) : void()), ...);
}

}  // namespace

void launch_tiles(Stream& stream, int shape_index, const TileWork& work) {
  launch_one_of(std::make_integer_sequence<int, std::size(kTileShapes)>{}, stream, shape_index, work);
}

}  // namespace lockstep::cuda
