// Attention for chunks of prompts on Hopper, with the arithmetic of attention_block.cuh. A thread block takes a tile's
// tokens for two query heads that share their keys, with a group of four warps for each. A third group brings blocks
// of keys and values from the cache, and lays them out for WGMMA.

#include <algorithm>

#include "kernels/cuda/attention/attention_block.cuh"
#include "kernels/cuda/primitives/sm90.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kHeadsAtOnce = 2;
constexpr int kStages = 3;

/// 16 × 16 elements as four 8 × 8 matrices, a unit for each row: the first eight rows' two halves, then the others'.
using Square = uint4[kWarp];

template <int kChunks>
struct Shared {
  Square keys[kStages][kChunks][kBlockPages];
  Square values[kStages][kBlockPages][kChunks];
  Square queries[kHeadsAtOnce][kChunks][kTileRows / kQueries];
  Quad totals[kHeadsAtOnce][2 * kChunks][kGroupThreads];  ///< Over the splits so far. They would not fit the registers.
  uint64_t barriers[kStages][2];

  __device__ CopyBarrier filled(int slot) const { return {shared_address(&barriers[slot][0])}; }
  __device__ CopyBarrier emptied(int slot) const { return {shared_address(&barriers[slot][1])}; }
};

struct Work {
  PrefillTile tile;
  RowInfo start;
  int kv_head;
  Range heads;
  Range blocks;

  __device__ int last_position() const { return start.position + tile.rows - 1; }
};

__device__ Work find_work(const AttentionCall& call) {
  const Attention& layer = call.layer;
  const int pairs = gridDim.x / layer.kv_heads.size();
  // Late tokens have the most work, so they start first.
  Work work{.tile = call.step.tiles[gridDim.y - 1 - blockIdx.y], .kv_head = static_cast<int>(blockIdx.x) / pairs};
  work.start = call.step.rows[work.tile.first_row];
  work.heads = heads_of(layer, work.kv_head, blockIdx.x % pairs, kHeadsAtOnce);
  work.blocks = {layer.first_visible(work.start.position) / kBlockTokens, work.last_position() / kBlockTokens + 1};
  return work;
}

__device__ void store_square(Square& target, const uint4& operands) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(
                   shared_address(&target[threadIdx.x % kWarp])),
               "r"(operands.x), "r"(operands.y), "r"(operands.z), "r"(operands.w)
               : "memory");
}

/// Warp w brings page w of each block.
template <DType kType, typename Element, int kChunks>
__device__ void bring_blocks(const AttentionCall& call, const Work& work, Shared<kChunks>& shared) {
  constexpr int kUnits = kChunks / kUnitChunks<Element>;
  const int page = threadIdx.x / kWarp % kBlockPages;
  const int units = units_in_page<Element>(call.layer);
  const auto first_key = [&](int block) { return block * kBlockTokens + page * kPageTokens; };
  const auto locate = [&](int block) {
    return lane_in_page<Element>(call, work.start.first_page, work.kv_head, first_key(block), work.last_position());
  };
  const uint4* source = locate(work.blocks.begin);
  wait_for_earlier_kernels();
  for (int count = 0; count < work.blocks.size(); ++count) {
    const int block = work.blocks.begin + count;
    uint4 keys[kUnits];
    uint4 values[kUnits];
#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) {
      keys[unit] = unit < units ? __ldcg(source + unit * kWarp) : uint4{};
      values[unit] = unit < units ? __ldcg(source + (units + unit) * kWarp) : uint4{};
    }
    PageFactors<kType> factors{};
    if constexpr (kIsFp8<Element>) factors.load(source, units);
    source = locate(block + 1);
    const uint2 mask = value_mask(first_key(block), work.last_position());
    const int slot = count % kStages;
    shared.emptied(slot).wait(count / kStages % 2 ^ 1);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      uint4 key = keys[chunk / kUnitChunks<Element>];
      uint4 value = values[chunk / kUnitChunks<Element>];
      if constexpr (kIsFp8<Element>) {
        key = factors.key_chunk(key, chunk);
        value = factors.value_chunk(value, chunk);
      }
      store_square(shared.keys[slot][chunk][page], key);
      store_square(shared.values[slot][page][chunk],
                   {value.x & mask.x, value.y & mask.y, value.z & mask.x, value.w & mask.y});
    }
    fence_proxy_async();
    shared.filled(slot).arrive_as_warp();
  }
}

/// Each warp rotates and rounds its own 16 queries.
template <DType kType, int kChunks>
__device__ void stage_queries(const AttentionCall& call, const Work& work, int head, Square (&queries)[kChunks][4]) {
  const int warp = threadIdx.x / kWarp % 4;
  for_each_rotated_quad<kQueries, kChunks * kTile>(
      call, work.tile.first_row + warp * kQueries, work.start.position + warp * kQueries,
      work.tile.rows - warp * kQueries, head, [&](int query, int dimension, const Quad& quad) {
        uint4& unit = queries[dimension / kTile][warp][query / 8 * 16 + dimension / 8 % 2 * 8 + query % 8];
        reinterpret_cast<uint2*>(&unit)[dimension / 4 % 2] = narrow_quad(quad, kType);
      });
  fence_proxy_async();
  synchronize_threads(1 + head - work.heads.begin, kGroupThreads);
}

template <DType kType, int kChunks>
__device__ void attend_head(const AttentionCall& call, const Work& work, Shared<kChunks>& shared, int group) {
  const int member = threadIdx.x % kGroupThreads;
  const int query = member / kWarp * kQueries + member % kWarp / 4;
  const int positions[2] = {min(work.start.position + query, work.last_position()),
                            min(work.start.position + query + 8, work.last_position())};
  const Range unmasked{call.layer.first_visible(work.last_position()), work.start.position + 1};
#pragma unroll
  for (auto& quads : shared.totals[group]) quads[member] = {};
  wait_for_earlier_kernels();
  stage_queries<kType>(call, work, work.heads.begin + group, shared.queries[group]);

  const Softmax start = Softmax::start(call.layer, work.heads.begin + group);
  Softmax total[2] = {start, start};
  Softmax split[2];
  float split_sums[8 * kChunks] = {};
  for (int count = 0; count < work.blocks.size(); ++count) {
    const int block = work.blocks.begin + count;
    const int slot = count % kStages;
    float scores[8 * kBlockPages];
    shared.filled(slot).wait(count / kStages % 2);
    wgmma_fence();
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      group_multiply_add<kType>(scores, square_operand(shared.queries[group][chunk]),
                                square_operand(shared.keys[slot][chunk]), chunk > 0);
    }
    wgmma_finish(scores);

    BlockWeights<kType> weights;
    const int first_key = block * kBlockTokens;
    if (first_key >= unmasked.begin && first_key + kBlockTokens <= unmasked.end) {
      weights.template weigh<false>(scores, first_key, positions, call.layer);
    } else {
      weights.template weigh<true>(scores, first_key, positions, call.layer);
    }

    float sums[8 * kChunks];
    wgmma_fence();
#pragma unroll
    for (int page = 0; page < kBlockPages; ++page) {
      group_multiply_add<kType>(sums, weights.of_page[page], square_operand(shared.values[slot][page]), page > 0);
    }
    const Blend blends[2] = {split[0].append(weights.softmax[0]), split[1].append(weights.softmax[1])};
    wgmma_finish(sums);
    shared.emptied(slot).arrive_as_warp();
#pragma unroll
    for (int i = 0; i < 8 * kChunks; ++i) split_sums[i] = blends[i % 4 / 2](split_sums[i], sums[i]);

    if ((block + 1) % kKvSplitBlocks != 0 && block + 1 < work.blocks.end) continue;
    const Blend ends[2] = {total[0].append(split[0]), total[1].append(split[1])};
    split[0] = split[1] = {};
#pragma unroll
    for (int quad = 0; quad < 2 * kChunks; ++quad) {
      Quad sum = shared.totals[group][quad][member];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        sum.at[i] = ends[i / 2](sum.at[i], split_sums[4 * quad + i]);
        split_sums[4 * quad + i] = 0;
      }
      shared.totals[group][quad][member] = sum;
    }
  }

#pragma unroll 2
  for (int quad = 0; quad < 2 * kChunks; ++quad) {
    const Quad sum = shared.totals[group][quad][member];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (query + 8 * half >= work.tile.rows) continue;
      store_pair<kType>(call, work.tile.first_row + query + 8 * half, work.heads.begin + group,
                        8 * quad + member % 4 * 2, total[half], sum.at + 2 * half);
    }
  }
}

template <DType kType, int kChunks>
__global__ void __launch_bounds__((kHeadsAtOnce + 1) * kGroupThreads, 1)
    prefill_kernel(const __grid_constant__ AttentionCall call) {
  extern __shared__ __align__(128) uint4 shared_units[];
  auto& shared = *reinterpret_cast<Shared<kChunks>*>(shared_units);
  let_next_kernel_start();
  const Work work = find_work(call);
  if (work.heads.empty()) return;
  if (threadIdx.x < kStages) {
    shared.filled(threadIdx.x).start(kBlockPages);
    shared.emptied(threadIdx.x).start(4 * work.heads.size());
  }
  __syncthreads();
  const int group = uniform_warp() / 4;
  if (group == kHeadsAtOnce) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 104;");
    if (call.layer.fp8_cache) {
      bring_blocks<kType, uint8_t>(call, work, shared);
    } else {
      bring_blocks<kType, uint16_t>(call, work, shared);
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 200;");
    if (group < work.heads.size()) attend_head<kType>(call, work, shared, group);
  }
}

}  // namespace

void attention_prefill_sm90(Stream& stream, const AttentionCall& call, int tiles) {
  const Attention& layer = call.layer;
  const int pairs = ceil_div(std::min(layer.group_size, layer.query_heads.size()), kHeadsAtOnce);
  dispatch_attention(call, [&](auto type, auto chunks) {
    constexpr int kChunks = decltype(chunks)::value;
    if constexpr (kChunks <= 8) {
      stream.launch(
          prefill_kernel<decltype(type)::value, kChunks>,
          {dim3(layer.kv_heads.size() * pairs, tiles), (kHeadsAtOnce + 1) * kGroupThreads, sizeof(Shared<kChunks>)},
          call);
    } else {
      attention_prefill(stream, call, tiles);  // the sums would not fit the registers
    }
  });
}

}  // namespace lockstep::cuda
