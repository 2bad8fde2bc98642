// The GEMM of quantised weights for few rows, and for any number on cards without WGMMA.
//
// Each of a block's chains is a warp that dequantises one tile of 16 outputs in registers, and multiplies it by the
// input rows that the block shares. The sums are those of gemm_skinny on the dequantised weights. Four more warps only
// copy: they keep a ring of stages in shared memory full. A turn of the ring is one superblock of inputs.

#include "kernels/cuda/gemm/gemm.h"
#include "kernels/cuda/gemm/gemm_epilogue.cuh"
#include "kernels/cuda/gemm/gemm_quantised_copiers.cuh"
#include "kernels/cuda/primitives/tensor_core.cuh"
#include "kernels/cuda/quantised/operands.cuh"

namespace lockstep::cuda {
namespace {

using namespace quantised;

constexpr int kMostPassRows = 32;
constexpr int kFewestStages = 3;
constexpr int kMaxRingStages = 16;
constexpr int kRingBytes = 128 * 1024;
constexpr int kSchedulers = 4;  // of a multiprocessor

/// Turns of a chain that the ring holds, over all its chains. Narrow codes are slower in a deeper ring.
constexpr int kRingChainTurns = 28;

/// Asking for more weights before the previous kernel has ended holds up that kernel, and then the first inputs.
constexpr int kEarlyBytes = 40'000;
constexpr int kMostEarlyTurns = 3;

/// What a multiprocessor has registers for. `groups` are of eight input rows.
__host__ __device__ constexpr int most_chains(int code_bits, int groups) {
  return code_bits == 4 && groups == 1 ? 24 : 16;
}

int groups_of(const Work& work) { return work.pass_rows <= 8 ? 1 : work.pass_rows <= 16 ? 2 : 4; }

/// The weights are operand A, and each group of eight input rows is an operand B. Leaves the sums in `results`, which
/// is [row][output]. A lone warp takes several cycles for each instruction, so the loop does nothing but the
/// arithmetic.
template <typename Operands, int kGroups>
__device__ void run_chain(const Work& work, int rows, uint32_t memory, BarrierRing ring, int chain, float* results) {
  const int lane = threadIdx.x % kWarp;
  const uint32_t weights = as_varying(memory + chain * work.turn_bytes());
  uint32_t inputs[kGroups];
#pragma unroll
  for (int group = 0; group < kGroups; ++group) {
    const int row = chain % work.parts * rows + min(group * 8 + lane % 8, rows - 1);
    inputs[group] = as_varying(memory + work.weight_bytes() + row * kInputRowBytes + lane / 8 * kCopyUnitBytes);
  }
  float totals[4 * kGroups];
#pragma unroll
  for (float& total : totals) total = -0.0F;  // which any sum replaces exactly

  const auto read_chunk = [&](int index) {
    return Operands(work.layout,
                    static_cast<const std::byte*>(__cvta_shared_to_generic(ring.slot * work.stage_bytes + weights)),
                    index);
  };

  // Each chunk is read while the one before it is multiplied.
  ring.filled().wait(ring.parity);
  Operands first = read_chunk(0);
#pragma unroll 1
  for (int remaining = work.turns; remaining > 0;) {
    float sums[4 * kGroups] = {};
    const auto multiply = [&](const Operands& chunk, uint32_t offset) {
      uint4 b[kGroups];
      chunk.for_each_step([&](int step, const uint4& a) {
#pragma unroll
        for (int group = 0; group < kGroups; ++group) {
          uint4& pair = b[group];
          if (step % 2 == 0) pair = load_a(inputs[group] + offset + 2 * step * kTile);
          multiply_add<Operands::kType>(sums + 4 * group, a, step % 2 == 0 ? pair.x : pair.z,
                                        step % 2 == 0 ? pair.y : pair.w);
        }
      });
    };
#pragma unroll 1
    for (const int end = max(remaining - work.segment_turns, 0); remaining > end;) {
      const BarrierRing place = ring;
      const Operands second = read_chunk(1);
      if (--remaining > 0) ring.advance();
      multiply(first, place.slot * work.stage_bytes);
      ring.filled().wait(ring.parity);
      first = read_chunk(0);
      multiply(second, place.slot * work.stage_bytes + 2 * kQuantChunk);
      place.emptied().arrive_as_warp();
    }
#pragma unroll
    for (int i = 0; i < 4 * kGroups; ++i) totals[i] += sums[i];
  }
  meet_block();
#pragma unroll
  for (int i = 0; i < 4 * kGroups; ++i)
    results[(i / 4 * 8 + lane % 4 * 2 + i % 2) * kTile + lane / 4 + i / 2 % 2 * 8] = totals[i];
}

template <typename Operands, int kGroups>
__global__ void __launch_bounds__((kCopierWarps + most_chains(Operands::kCodeBits, kGroups)) * kWarp, 1)
    quantised_kernel(const __grid_constant__ Work work) {
  constexpr int kChainFloats = 8 * kGroups * kTile;
  extern __shared__ __align__(128) float stages[];
  __shared__ __align__(16) std::byte barriers[kMaxRingStages][BarrierRing::kStageBytes];
  const uint32_t memory = as_varying(shared_address(stages));
  const BarrierRing ring{__shfl_sync(kAllLanes, shared_address(barriers), 0), work.stages};
  ring.start(kCopierWarps * kWarp, work.chains);
  __syncthreads();

  const int width = work.outputs();
  const int first_row = blockIdx.x % work.passes * work.pass_rows;
  const Patch patch{static_cast<int>(blockIdx.x / work.passes * width), first_row,
                    min(work.pass_rows, work.in.rows - first_row)};
  const int warp = uniform_warp();
  if (warp < work.chains) {
    run_chain<Operands, kGroups>(work, patch.rows, memory, ring, warp, stages + warp * kChainFloats);
  } else {
    run_copier<Operands>(work, patch, memory, ring, warp - work.chains);
  }
  // The copiers, which are done first, take the first rows.
  const int worker = blockDim.x - 1 - threadIdx.x;
  const int column = worker % width;
  const int output = patch.first_output + column;
  const int rows_at_once = blockDim.x / width;
  const OutputFinisher finish(work.linear, min(output, work.out.columns - 1));
  if (warp >= work.chains) meet_block();
  __syncthreads();

  const auto add_in_order = [&](const float* first) {
    float sum = first[0];
#pragma unroll 1
    for (int part = 1; part < work.parts; ++part) sum += first[part * kChainFloats];
    return sum;
  };
  if (output >= work.out.columns || worker >= rows_at_once * width) return;
#pragma unroll 1
  for (int row = worker / width; row < patch.rows; row += rows_at_once) {
    const float* sums = stages + column / kTile * work.tile_chains * kChainFloats + row * kTile + column % kTile;
    const float gate_sum = work.tile_chains > work.parts ? add_in_order(sums + work.parts * kChainFloats) : 0;
    store(work.out, first_row + row, output, finish(add_in_order(sums), gate_sum));
  }
}

/// Deals the tiles evenly to the multiprocessors, in as few waves as leave a block room for kFewestStages. Returns
/// false if not even one tile does.
bool arrange(Work& work, int parts, int multiprocessors, int room) {
  work.parts = parts;
  work.turns = parts > 1 ? work.segment_turns : ceil_div(work.inputs, kSuperblock);
  work.tile_chains = parts * (work.linear.gate ? 2 : 1);
  const int input_bytes = parts * work.pass_rows * kInputRowBytes;
  const int most_tiles = std::min(most_chains(bits_of(work.linear.weight.quantisation.code), groups_of(work)),
                                  (room / kFewestStages - input_bytes) / work.turn_bytes()) /
                         work.tile_chains;
  if (most_tiles < 1) return false;
  const int tiles = ceil_div(work.out.columns, kTile);
  const int waves = ceil_div(ceil_div(tiles, most_tiles) * work.passes, multiprocessors);
  work.chains = work.tile_chains * ceil_div(tiles, waves * multiprocessors / work.passes);
  work.stage_bytes = work.weight_bytes() + input_bytes;
  return true;
}

}  // namespace

void gemm_quantised(Stream& stream, MatrixView out, MatrixView in, const Linear& linear) {
  constexpr int kReservedBytes = 2048;  // for each block, by the driver and for barriers
  const KSplit segments = KSplit::of(linear.weight.inputs());
  Work work{out, in, linear, PackedLayout::of(linear.weight), segments.inputs, segments.length / kSuperblock};
  work.passes = ceil_div(in.rows, kMostPassRows);
  work.pass_rows = std::min(in.rows, round_up(ceil_div(in.rows, work.passes), 8));
  const int room = static_cast<int>(stream.shared_bytes_per_multiprocessor()) - kReservedBytes;

  // Segments side by side give a narrow matrix enough chains. Otherwise it is better that chains share their inputs.
  const int multiprocessors = stream.multiprocessors();
  const int whole_chains = ceil_div(out.columns, kTile) * work.passes * (linear.gate ? 2 : 1);
  const bool splits = whole_chains < kSchedulers * multiprocessors && segments.count <= kCopierWarps;
  if (!splits || !arrange(work, segments.count, multiprocessors, room)) arrange(work, 1, multiprocessors, room);

  const int most_stages = std::min(std::min(room, kRingBytes) / work.stage_bytes, kRingChainTurns / work.chains);
  work.stages = std::min(std::clamp(most_stages, kFewestStages, kMaxRingStages), work.turns);
  work.early_turns = std::min(std::clamp(kEarlyBytes / work.weight_bytes(), 2, kMostEarlyTurns), work.stages);
  // Chains that share a scheduler slow each other down, so a block takes enough room to keep a second one out.
  const size_t shared_bytes = std::max(room / 2 + kReservedBytes, work.stages * work.stage_bytes);

  const int groups = groups_of(work);
  const LaunchShape shape{dim3(ceil_div(out.columns, work.outputs()) * work.passes),
                          (kCopierWarps + work.chains) * kWarp, shared_bytes};
  with_operands(linear.weight, [&]<typename Operands>(Operands*) {
    stream.launch(groups == 1   ? quantised_kernel<Operands, 1>
                  : groups == 2 ? quantised_kernel<Operands, 2>
                                : quantised_kernel<Operands, 4>,
                  shape, work);
  });
}

}  // namespace lockstep::cuda
