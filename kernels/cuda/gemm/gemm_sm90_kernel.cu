// The GEMM for many rows on Hopper. A thread block stays on its multiprocessor and takes tile after tile. A warp for
// each operand keeps a ring of stages full by TMA copies, and a group of four warps multiplies each 64 rows.

#include <iterator>
#include <utility>

#include "kernels/cuda/gemm/gemm_sm90.h"
#include "kernels/cuda/gemm/gemm_sm90_epilogue.cuh"
#include "kernels/cuda/gemm/saved_sums.cuh"
#include "kernels/cuda/primitives/sm90.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kMostFeeds = 3;

template <int kShape>
struct Layout {
  static constexpr int kRows = kTileShapes[kShape].rows;
  static constexpr int kWeightRows = kTileShapes[kShape].weight_rows;
  static constexpr int kGroups = kRows / 64;
  static constexpr int kWarps = 4 * kGroups;

  /// Registers move only between whole groups, and two that multiply need those of a third.
  static constexpr int kThreads = kGroups == 1 ? kGroupThreads + kMostFeeds * kWarp : 3 * kGroupThreads;

  /// Every stage costs two barriers, so small tiles put two chunks of the inputs in each.
  static constexpr int kChunks = kRows + kWeightRows <= 128 ? 2 : 1;
  static constexpr int kInputBytes = kRows * kBoxRowBytes;
  static constexpr int kChunkBytes = (kRows + kWeightRows) * kBoxRowBytes;
  static constexpr int kStageBytes = kChunks * kChunkBytes;
  static constexpr int kStageInputs = kChunks * kBoxColumns;
  static constexpr int kStages = 200 * 1024 / kStageBytes;
  static constexpr int kSharedBytes = kStages * (kStageBytes + BarrierRing::kStageBytes) + kBoxAlignment;
};

/// The stages, and after them their barriers.
template <typename L>
struct Ring : BarrierRing {
  uint32_t first;

  __device__ explicit Ring(uint32_t address)
      : BarrierRing{address + L::kStages * L::kStageBytes, L::kStages}, first(address) {}
  __device__ uint32_t chunk(int index) const { return first + slot * L::kStageBytes + index * L::kChunkBytes; }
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

  __device__ Task(const TileWork& work, int index) {
    const int member = blockIdx.x % 2;
    const int pair = index % work.pairs();
    const int down = pair % work.pairs_down;
    const int across = pair / work.pairs_down;
    const int width = work.linear.gate ? L::kWeightRows / 2 : L::kWeightRows;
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

/// The inputs, the weights, and the gate unless the other block of the pair brings it.
__device__ int feeds_of(const TileWork& work) { return work.shares_weights ? 2 : 1 + work.weight_boxes(); }

/// The box that one feed copies into each stage of a task.
struct Feed {
  const BoxedMatrix* matrix;
  int row;
  int offset;  ///< In a chunk of the stage.
  bool to_pair;
};

template <typename L>
__device__ Feed feed_for(const TileWork& work, const Task<L>& task, int index) {
  const int member = blockIdx.x % 2;
  if (index == 0) {
    const int own_rows = work.shares_weights ? 0 : member * L::kRows / 2;
    return {&work.in, task.first_row + own_rows, own_rows * kBoxRowBytes, !work.shares_weights};
  }
  const bool gated = static_cast<bool>(work.linear.gate);
  const int own_rows = (work.shares_weights ? member : index - 1) * L::kWeightRows / 2;
  return {gated && own_rows > 0 ? &work.gate : &work.weight, task.outputs.begin + (gated ? 0 : own_rows),
          L::kInputBytes + own_rows * kBoxRowBytes, work.shares_weights};
}

/// A lone thread takes several cycles for each instruction, and a stage of a small tile lasts a few hundred. So each
/// feed has a thread of its own, whose loop does nothing that can be done before it.
template <typename L>
__device__ void run_feed(const TileWork& work, Ring<L> ring, int index) {
  // All blocks that need some weights read them at about the same time, while every wave needs the inputs again.
  const uint64_t policy = index > 0 ? read_once_policy() : ordinary_policy();
  for_each_task<L>(work, [&](const Task<L>& task) {
    const Feed feed = feed_for(work, task, index);
    const BoxedMatrix& matrix = *feed.matrix;
    const CUtensorMap& box = feed.row + matrix.box_rows <= matrix.rows ? matrix.whole_box : matrix.last_box;
    const bool exists = feed.row < matrix.rows;
    const int expected_bytes = index == 0 ? task.copied_rows * L::kChunks * kBoxRowBytes : 0;
    if (index == 0) {  // Weights need not wait.
      prefetch_description(box);
      wait_for_earlier_kernels();
    }
#pragma unroll 1
    for (int stage = 0; stage < task.stages; ++stage, ring.advance()) {
      ring.emptied().wait(ring.parity ^ 1);
      ring.filled().arrive_expecting(expected_bytes);
      if (!exists) continue;
#pragma unroll
      for (int chunk = 0; chunk < L::kChunks; ++chunk) {
        const int input = task.first_input + stage * L::kStageInputs + chunk * kBoxColumns;
        copy_box(ring.chunk(chunk) + feed.offset, box, feed.row, input, ring.filled(), feed.to_pair, policy);
      }
    }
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
  int* arrivals = work.arrivals + task.tile * L::kWarps + threadIdx.x / kWarp;
  Range added{0, segments};
  if (segments == 2 && __all_sync(kAllLanes, read_arrivals(arrivals) == 1)) {
    // A sum of two has no order, so the later need not go through memory.
    if (threadIdx.x % kWarp == 0) *arrivals = 0;
    added = {1 - task.segment, 2 - task.segment};
  } else {
    save_sums(saved(task.segment), kStride, sums);
    __syncwarp();
    if (!__any_sync(kAllLanes, threadIdx.x % kWarp == 0 && arrive_last(arrivals, segments))) return false;
    __syncwarp();
#pragma unroll
    for (float& sum : sums) sum = -0.0F;  // which any sum replaces exactly
  }
#pragma unroll 1
  for (int segment = added.begin; segment < added.end; ++segment) add_saved_sums(saved(segment), kStride, sums);
  return true;
}

template <DType kType, typename L>
__device__ void multiply_tiles(const TileWork& work, Ring<L> ring, int warp) {
  const int lane = threadIdx.x % kWarp;
  const uint64_t inputs = box_operand(ring.first + warp / 4 * 64 * kBoxRowBytes);
  const uint64_t weights = box_operand(ring.first + L::kInputBytes);
  const auto release = [&](CopyBarrier emptied) {
    if (lane < 2) emptied.arrive_in_block(lane);
  };
  wait_for_earlier_kernels();
  for_each_task<L>(work, [&](const Task<L>& task) {
    float sums[L::kWeightRows / 2] = {};
    CopyBarrier previous{};
    pin(sums);
    for (int stage = 0; stage < task.stages; ++stage, ring.advance()) {
      const uint64_t stage_inputs = moved_operand(inputs, ring.slot * L::kStageBytes);
      const uint64_t stage_weights = moved_operand(weights, ring.slot * L::kStageBytes);
      ring.filled().wait(ring.parity);
      wgmma_fence();
#pragma unroll
      for (int step = 0; step < L::kStageInputs / kTile; ++step) {
        const int offset = step * kTile / kBoxColumns * L::kChunkBytes + step * kTile % kBoxColumns * 2;
        group_multiply_add<kType>(sums, moved_operand(stage_inputs, offset), moved_operand(stage_weights, offset));
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (stage > 0) release(previous);
      previous = ring.emptied();
    }
    wgmma_wait<0>();
    pin(sums);
    release(previous);
    if (work.segments.count > 1 && !merge_segments(work, task, sums)) return;
    finish_tile<kType>(work.out, work.linear, task.first_row + warp * 16, task.outputs, sums);
  });
}

template <DType kType, int kShape>
__global__ void __cluster_dims__(2) __launch_bounds__(Layout<kShape>::kThreads, 1)
    tile_kernel(const __grid_constant__ TileWork work) {
  using L = Layout<kShape>;
  extern __shared__ uint4 shared_units[];
  const Ring<L> ring(round_up<uint32_t>(shared_address(shared_units), kBoxAlignment));
  ring.start(feeds_of(work), 2 * L::kWarps);
  __syncwarp();
  synchronize_cluster();
  let_next_kernel_start();

  // Neither block of a pair may end while the other can still signal it.
  const int warp = uniform_warp();
  if (warp >= L::kWarps) {
    if constexpr (L::kGroups == 2) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (warp - L::kWarps < feeds_of(work) && is_elected()) run_feed(work, ring, warp - L::kWarps);
    __syncwarp();
    synchronize_cluster();
  } else {
    if constexpr (L::kGroups == 2) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    multiply_tiles<kType>(work, ring, warp);
    __syncwarp();
    synchronize_cluster();
  }
}

template <int kShape>
void launch(Stream& stream, const TileWork& work) {
  const int pairs = std::min(work.pairs() * work.segments.count, stream.multiprocessors() / 2);
  stream.launch(work.linear.weight.values.type == DType::BFloat16 ? tile_kernel<DType::BFloat16, kShape>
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
