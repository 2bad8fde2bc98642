// The GEMM of quantised weights for many rows on Hopper. WGMMA takes only its first operand from registers, so that is
// the weights: each warp dequantises a tile of 16 outputs, and the sums come out transposed.
//
// A thread block stays on its multiprocessor and takes task after task. Blocks work in pairs on the same input rows,
// and each fetches half of those for both.

#include "kernels/cuda/gemm/gemm_epilogue.cuh"
#include "kernels/cuda/gemm/gemm_sm90.h"
#include "kernels/cuda/gemm/saved_sums.cuh"
#include "kernels/cuda/primitives/sm90.cuh"
#include "kernels/cuda/quantised/operands.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kWarps = kQuantisedTileWarps;
constexpr int kMultipliers = kWarps * kWarp;
constexpr int kBoxSteps = kBoxColumns / kTile;

/// The sums are transposed through shared memory, so many rows at a time. The spare columns spread rows over the banks.
constexpr int kSlabRows = 32;
constexpr int kSlabStride = kWarps * kTile + 4;

struct Arguments {
  QuantisedTileWork work;
  PackedLayout layout;
};

template <typename Operands, int kRows>
struct Shared {
  static constexpr int kBoxBytes = kRows * kBoxRowBytes;
  /// Every stage costs two barriers, so fewer rows put more boxes in each.
  static constexpr int kStageBoxes = 256 / kRows;
  static constexpr int kStageBytes = kStageBoxes * kBoxBytes;
  static constexpr int kStages = kRows == 64 ? 3 : 4;
  static constexpr int kTileBytes = 2 * Operands::kMostBytes;
  static constexpr int kSuperblocks = std::min(6, (208 * 1024 - kStages * kStageBytes) / (kWarps * kTileBytes));

  std::byte inputs[kStages][kStageBoxes][kBoxBytes];
  std::byte weights[kSuperblocks][kWarps][kTileBytes];
  float slab[kSlabRows][kSlabStride];
  std::byte input_barriers[kStages][BarrierRing::kStageBytes];
  std::byte weight_barriers[kSuperblocks][BarrierRing::kStageBytes];

  __device__ BarrierRing input_ring() const { return {shared_address(input_barriers), kStages}; }
  __device__ BarrierRing weight_ring() const { return {shared_address(weight_barriers), kSuperblocks}; }
};

struct Task {
  int first_row;
  int first_output;
};

/// Rows change fastest, so that the blocks that need the same weights run together.
template <int kRows, typename Visit>
__device__ void for_each_task(const QuantisedTileWork& work, Visit visit) {
  for (int index = blockIdx.x / 2; index < work.pairs(); index += gridDim.x / 2) {
    const int across = index / work.pairs_down * 2 + blockIdx.x % 2;
    visit(Task{index % work.pairs_down * kRows, across * work.tile_outputs()});
  }
}

template <int kRows, typename S>
__device__ void feed_inputs(const QuantisedTileWork& work, S& shared) {
  BarrierRing ring = shared.input_ring();
  const int own_rows = blockIdx.x % 2 * kRows / 2;
  const uint64_t policy = ordinary_policy();
  prefetch_description(work.in.whole_box);
  wait_for_earlier_kernels();
  for_each_task<kRows>(work, [&](Task task) {
    const int row = task.first_row + own_rows;
    const CUtensorMap& box = row + kRows / 2 <= work.in.rows ? work.in.whole_box : work.in.last_box;
    const int expected_bytes = min(work.in.rows - task.first_row, kRows) * S::kStageBoxes * kBoxRowBytes;
#pragma unroll 1
    for (int input = 0; input < round_up(work.segments.inputs, kSuperblock);
         input += S::kStageBoxes * kBoxColumns, ring.advance()) {
      ring.emptied().wait(ring.parity ^ 1);
      ring.filled().arrive_expecting(expected_bytes);
      if (row >= work.in.rows) continue;
#pragma unroll
      for (int index = 0; index < S::kStageBoxes; ++index) {
        copy_box(shared_address(shared.inputs[ring.slot][index]) + own_rows * kBoxRowBytes, box, row,
                 input + index * kBoxColumns, ring.filled(), true, policy);
      }
    }
  });
}

/// Starts a TMA copy of the two chunks that lie `offset` bytes into a tile. The tile's first chunks stand in for those
/// past its end, where the inputs are zero and any finite weights will do.
__device__ void copy_superblock(uint32_t target, const std::byte* tile, int tile_bytes, int offset, int chunk_bytes,
                                CopyBarrier barrier, uint64_t policy) {
  if (offset >= tile_bytes) offset = 0;
  if (offset + chunk_bytes < tile_bytes) return copy_run(target, tile + offset, 2 * chunk_bytes, barrier, policy);
  copy_run(target, tile + offset, chunk_bytes, barrier, policy);
  copy_run(target + chunk_bytes, tile, chunk_bytes, barrier, policy);
}

/// With a gate, the second half of the warps have its tiles. Tiles past the last repeat it.
template <int kRows, typename S>
__device__ void feed_weights(const Arguments& args, S& shared) {
  const QuantisedTileWork& work = args.work;
  BarrierRing ring = shared.weight_ring();
  const uint64_t policy = work.pairs_down == 1 ? read_once_policy() : ordinary_policy();
  const int tile_bytes = ceil_div(work.segments.inputs, kQuantChunk) * args.layout.chunk.bytes;
  for_each_task<kRows>(work, [&](Task task) {
    const std::byte* tiles[kWarps];
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const bool is_gate = work.linear.gate && warp >= work.warps / 2;
      const int tile =
          min(task.first_output / kTile + warp - (is_gate ? work.warps / 2 : 0), (work.out.columns - 1) / kTile);
      tiles[warp] = row_of<std::byte, uint16_t>((is_gate ? work.linear.gate : work.linear.weight).values, tile * kTile);
    }
#pragma unroll 1
    for (int done = 0; done < tile_bytes; done += 2 * args.layout.chunk.bytes, ring.advance()) {
      ring.emptied().wait(ring.parity ^ 1);
      ring.filled().arrive_expecting(work.warps * 2 * args.layout.chunk.bytes);
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) {
        if (warp == work.warps) break;
        copy_superblock(shared_address(shared.weights[ring.slot][warp]), tiles[warp], tile_bytes, done,
                        args.layout.chunk.bytes, ring.filled(), policy);
      }
    }
  });
}

/// The sums of a task's earlier segments wait in this thread's own part of the scratch.
template <int kCount>
__device__ void carry(const QuantisedTileWork& work, int segment, float (&sums)[kCount]) {
  float4* saved = reinterpret_cast<float4*>(work.partial_sums) + blockIdx.x * (kCount / 4 * kMultipliers) + threadIdx.x;
  if (segment > 0) add_saved_sums(saved, kMultipliers, sums);
  if (segment + 1 < work.segments.count) save_sums(saved, kMultipliers, sums);
}

template <int kCount>
__device__ void finish_task(const QuantisedTileWork& work, Task task, const float (&sums)[kCount],
                            float (&slab)[kSlabRows][kSlabStride]) {
  constexpr int kSlabSums = kSlabRows / 2;
  const int threads = work.warps * kWarp;
  const int quads = work.tile_outputs() / 4;
  const int column = threadIdx.x % quads * 4;
  const int output = task.first_output + column;
  const QuadFinisher finish(work.linear, output, work.out.columns);
  float* own = &slab[threadIdx.x % 4 * 2][threadIdx.x / kWarp * kTile + threadIdx.x % kWarp / 4];
  const int rows = min(work.out.rows - task.first_row, 2 * kCount);
#pragma unroll 1
  for (int first = 0; first < rows; first += kSlabRows) {
    synchronize_threads(1, threads);
#pragma unroll
    for (int part = 0; part < kCount / kSlabSums; ++part) {
      if (part * kSlabRows != first) continue;
#pragma unroll
      for (int i = 0; i < kSlabSums; ++i)
        own[(i / 4 * 8 + i % 2) * kSlabStride + i / 2 % 2 * 8] = sums[part * kSlabSums + i];
    }
    synchronize_threads(1, threads);
    if (output >= work.out.columns) continue;
#pragma unroll 1
    for (int row = threadIdx.x / quads; row < min(kSlabRows, rows - first); row += threads / quads) {
      const auto* values = reinterpret_cast<const Quad*>(&slab[row][column]);
      store_quad(work.out, task.first_row + first + row, output,
                 finish(values[0], values[work.linear.gate ? quads : 0]));
    }
  }
}

template <typename Operands, int kRows, typename S>
__device__ void multiply_tasks(const Arguments& args, S& shared, int warp) {
  const QuantisedTileWork& work = args.work;
  BarrierRing inputs = shared.input_ring();
  BarrierRing weights = shared.weight_ring();
  constexpr int kStageSteps = S::kStageBoxes * kBoxSteps;
  const uint64_t first_box = box_operand(shared_address(shared.inputs));
  const auto release = [](CopyBarrier emptied) {
    if (threadIdx.x % kWarp < 2) emptied.arrive_in_block(threadIdx.x % kWarp);
  };
  wait_for_earlier_kernels();
  for_each_task<kRows>(work, [&](Task task) {
    float sums[kRows / 2];
#pragma unroll 1
    for (int segment = 0; segment < work.segments.count; ++segment) {
      const int turns = ceil_div(work.segments.length_of(segment), kSuperblock);
      CopyBarrier previous{};
#pragma unroll
      for (float& sum : sums) sum = 0;
      pin(sums);
#pragma unroll 1
      for (int turn = 0; turn < turns; ++turn, weights.advance()) {
        weights.filled().wait(weights.parity);
        uint64_t stage = 0;
        const std::byte* superblock = shared.weights[weights.slot][warp];
        const Operands chunks[] = {{args.layout, superblock, 0}, {args.layout, superblock, 1}};
#pragma unroll
        for (int chunk = 0; chunk < 2; ++chunk) {
          // A warp waits to issue a step until the tensor cores take it, so it dequantises between steps, not boxes.
          chunks[chunk].for_each_step([&](int step, const uint4& operand) {
            const uint4 a = pinned(operand);
            const int place = (chunk * kChunkSteps + step) % kStageSteps;
            if (place == 0) {
              inputs.filled().wait(inputs.parity);
              stage = moved_operand(first_box, inputs.slot * S::kStageBytes);
            }
            wgmma_fence();
            group_multiply_add<Operands::kType>(
                sums, a, moved_operand(stage, place / kBoxSteps * S::kBoxBytes + place % kBoxSteps * kTile * 2));
            wgmma_commit();
            if (place % kBoxSteps == 1) wgmma_wait<2>();
            if (place == 1 && (turn > 0 || chunk * kChunkSteps + step >= kStageSteps)) release(previous);
            if (place + 1 == kStageSteps) {
              previous = inputs.emptied();
              inputs.advance();
            }
          });
        }
        weights.emptied().arrive_as_warp();
      }
      wgmma_wait<0>();
      pin(sums);
      release(previous);
      carry(work, segment, sums);
    }
    finish_task(work, task, sums, shared.slab);
  });
}

template <typename Operands, int kRows>
__global__ void __cluster_dims__(2) __launch_bounds__(kMultipliers + kGroupThreads, 1)
    quantised_tile_kernel(const __grid_constant__ Arguments args) {
  using S = Shared<Operands, kRows>;
  extern __shared__ __align__(16) std::byte memory[];
  // The shuffle keeps the compiler from working the address out again for each use.
  const uint32_t start = __shfl_sync(kAllLanes, round_up<uint32_t>(shared_address(memory), kBoxAlignment), 0);
  S& shared = *static_cast<S*>(__cvta_shared_to_generic(start));
  shared.input_ring().start(1, 2 * args.work.warps);
  shared.weight_ring().start(1, args.work.warps);
  __syncwarp();
  synchronize_cluster();
  let_next_kernel_start();

  // Neither block of a pair may end while the other can still signal it.
  const int warp = uniform_warp();
  if (warp >= kWarps) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 56;");
    if (warp == kWarps && is_elected()) feed_inputs<kRows>(args.work, shared);
    if (warp == kWarps + 1 && is_elected()) feed_weights<kRows>(args, shared);
    __syncwarp();
    synchronize_cluster();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 224;");
    if (warp < args.work.warps) multiply_tasks<Operands, kRows>(args, shared, warp);
    __syncwarp();
    synchronize_cluster();
  }
}

template <typename Operands, int kRows>
void launch(Stream& stream, int pairs, const Arguments& args) {
  stream.launch(quantised_tile_kernel<Operands, kRows>,
                {dim3(2 * pairs), kMultipliers + kGroupThreads, sizeof(Shared<Operands, kRows>) + kBoxAlignment}, args);
}

}  // namespace

void launch_quantised_tiles(Stream& stream, int tile_rows, const QuantisedTileWork& work) {
  const int pairs = std::min(work.pairs(), stream.multiprocessors() / 2);
  with_operands(work.linear.weight, [&]<typename Operands>(Operands*) {
    const auto for_rows = tile_rows == 64    ? launch<Operands, 64>
                          : tile_rows == 128 ? launch<Operands, 128>
                                             : launch<Operands, 256>;
    for_rows(stream, pairs, {work, PackedLayout::of(work.linear.weight)});
  });
}

}  // namespace lockstep::cuda
