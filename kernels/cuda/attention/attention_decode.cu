// Attention for a sequence's newest token. A thread block takes the query heads of one KV head through some splits of
// keys, a warp for each block of keys. If there are several splits, the thread block that ends last appends them all.

#include <algorithm>

#include "kernels/cuda/attention/attention_fetch.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kThreads = kKvSplitBlocks * kWarp;

struct Arguments {
  AttentionCall call;
  KvSplitScratch scratch;
  int tile_heads;  ///< At most kQueries.
  int tiles_per_kv_head;
  bool stored;
};

/// What one thread block attends with.
struct Work {
  int row;
  RowInfo info;
  int kv_head;
  Range heads;   // local; at most kQueries
  Range blocks;  // those with a visible key
  int splits;    // likewise, counted from the first of them
  int result_floats;

  __device__ int quads() const { return result_floats / 4 - 1; }
  __device__ int first_block(int split) const { return (blocks.begin / kKvSplitBlocks + split) * kKvSplitBlocks; }
};

/// Four dimensions of one head, over a run of keys. In memory a run is its sums, then its Softmax.
struct QuadRun {
  Softmax softmax;
  Quad sums{};

  __device__ void append(const Softmax& later, const Quad& later_sums) {
    const Blend blend = softmax.append(later);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums.at[i] = blend(sums.at[i], later_sums.at[i]);
  }

  __device__ void append(const float* result, const Work& work, int quad) {
    const Quad* quads = reinterpret_cast<const Quad*>(result);
    const Quad tail = quads[work.quads()];
    append({tail.at[0], tail.at[1]}, quads[quad]);
  }

  __device__ void save(float* result, const Work& work, int quad) const {
    Quad* quads = reinterpret_cast<Quad*>(result);
    quads[quad] = sums;
    if (quad == 0) quads[work.quads()] = {{softmax.maximum, softmax.weight}};
  }

  __device__ void finish(const AttentionCall& call, const Work& work, int head, int quad) const {
    Quad finished;
#pragma unroll
    for (int i = 0; i < 4; ++i) finished.at[i] = softmax.finish(sums.at[i]);
    // A head's size is even, and need not be a multiple of four.
    uint32_t* pairs = reinterpret_cast<uint32_t*>(row_of<uint16_t>(call.out, work.row) + head * call.layer.head_size);
    const uint2 narrowed = narrow_quad(finished, call.out.type);
    if (4 * quad < call.layer.head_size) pairs[2 * quad] = narrowed.x;
    if (4 * quad + 2 < call.layer.head_size) pairs[2 * quad + 1] = narrowed.y;
  }
};

__device__ Work find_work(const Arguments& args) {
  const Attention& layer = args.call.layer;
  Work work{.kv_head = static_cast<int>(blockIdx.y) / args.tiles_per_kv_head,
            .result_floats = footprint::kv_split_result_floats(layer.head_size)};
  if (blockIdx.z >= args.call.step.header->decodes) return work;
  work.row = args.call.step.decode_rows[blockIdx.z];
  work.info = args.call.step.rows[work.row];
  work.heads = heads_of(layer, work.kv_head, blockIdx.y % args.tiles_per_kv_head, args.tile_heads);
  work.blocks = {layer.first_visible(work.info.position) / kBlockTokens, work.info.position / kBlockTokens + 1};
  if (!work.heads.empty()) work.splits = ceil_div(work.blocks.end, kKvSplitBlocks) - work.blocks.begin / kKvSplitBlocks;
  return work;
}

/// Old keys and values do not depend on the kernel before this one, so they can be on their way while it ends.
template <typename Chunks>
__device__ void prefetch_split(const AttentionCall& call, const Work& work, int split) {
  const int block = work.first_block(split) + threadIdx.x / kWarp;
  if (!work.blocks.contains(block)) return;
  Chunks::prefetch(locate_block<typename Chunks::Element>(call, work.info.first_page, work.kv_head,
                                                          block * kBlockTokens, work.info.position));
  if (const int column = threadIdx.x % kWarp * 8; column < call.layer.rope.columns)
    prefetch_to_l2(row_of<float>(call.layer.rope, work.info.position) + column);
}

/// Rotates and rounds the queries. The next token waits for this, so loads come before what needs them.
template <DType kType, int kChunks>
__device__ void take_in_queries(const AttentionCall& call, const Work& work, QueryTile<kChunks>& queries) {
  constexpr unsigned kDimensions = kChunks * kTile;
  const int position = work.info.position;
  if (call.layer.head_size == kDimensions && rotates_by_quads(call.layer)) {
    constexpr unsigned kPairs = kDimensions / 8;
    for (unsigned index = threadIdx.x; index < work.heads.size() * kPairs; index += kThreads) {
      const QuadPair pair = rotated_quads(call, work.row, position, work.heads.begin + index / kPairs, index % kPairs);
      uint2* quads = reinterpret_cast<uint2*>(queries.at[index / kPairs]) + index % kPairs;
      quads[0] = narrow_quad(pair.low, kType);
      quads[kPairs] = narrow_quad(pair.high, kType);
    }
    return;
  }
  constexpr int kAtOnce = 4;
  const int count = work.heads.size() * kDimensions;
  for (int first = threadIdx.x; first < count;) {
    float values[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int index = min(first + i * kThreads, count - 1);
      values[i] = rotated(call, work.row, position, work.heads.begin + index / kDimensions, index % kDimensions);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i, first += kThreads) {
      if (first < count) queries.at[first / kDimensions][first % kDimensions] = narrow(values[i], kType);
    }
  }
}

/// Leaves the warp's block in `results`, which is [query][result_floats].
template <DType kType, typename Chunks, int kChunks>
__device__ void attend_block(const AttentionCall& call, const Work& work, const QueryTile<kChunks>& queries, int key,
                             float* results) {
  const int lane = threadIdx.x % kWarp;
  const int position = work.info.position;
  Chunks chunks{locate_block<typename Chunks::Element>(call, work.info.first_page, work.kv_head, key, position)};
  BlockAttention<kType, kChunks> block;
  const auto for_own_queries = [&](auto use) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (lane / 4 + 8 * half < work.heads.size()) use(half, results + (lane / 4 + 8 * half) * work.result_floats);
    }
  };
  block.score(queries, chunks, key, {position, position}, position, call.layer);
  for_own_queries([&](int half, float* result) {
    if (lane % 4 == 0)
      reinterpret_cast<Quad*>(result)[work.quads()] = {{block.softmax[half].maximum, block.softmax[half].weight}};
  });
#pragma unroll
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    float sums[2][4] = {};
    block.weigh_values(chunks, chunk, sums);
    if (chunk >= units_in_page<uint16_t>(call.layer)) continue;
    for_own_queries([&](int half, float* result) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        *reinterpret_cast<float2*>(result + chunk * kTile + 8 * i + lane % 4 * 2) = {sums[i][2 * half],
                                                                                     sums[i][2 * half + 1]};
      }
    });
  }
}

__device__ float* split_result(const Arguments& args, const Work& work, int head, int split) {
  const int64_t sequence_head = int64_t{blockIdx.z} * args.call.layer.query_heads.size() + head;
  return args.scratch.results + (sequence_head * args.scratch.max_splits + split) * work.result_floats;
}

/// True in the last of the thread blocks that share these heads, which then sees all their results.
__device__ bool arrives_last(const Arguments& args, const Work& work) {
  __syncthreads();
  if (gridDim.x == 1) return true;
  bool last = false;
  if (threadIdx.x == 0) {
    int* arrivals = args.scratch.arrivals + blockIdx.z * args.call.layer.query_heads.size() + work.heads.begin;
    last = arrive_last(arrivals, min(static_cast<int>(gridDim.x), work.splits));
  }
  return __syncthreads_or(last) != 0;
}

template <DType kType, int kChunks, typename Chunks>
__global__ void __launch_bounds__(kThreads, Chunks::kBlocksPerMultiprocessor)
    decode_kernel(const __grid_constant__ Arguments args) {
  __shared__ QueryTile<kChunks> queries;
  extern __shared__ uint4 shared_units[];
  float* block_results =
      reinterpret_cast<float*>(shared_units) + Chunks::kSharedBytes / 4;  // [block][query][result_floats]
  const AttentionCall& call = args.call;
  let_next_kernel_start();
  const Work work = find_work(args);
  const bool idle = blockIdx.x >= work.splits;
  // One block that waits is enough to keep kernels in order. The others make room for the next kernel.
  if (idle && blockIdx.x + blockIdx.y + blockIdx.z > 0) return;
  if (!idle) prefetch_split<Chunks>(call, work, blockIdx.x);
  for (int i = threadIdx.x; i < sizeof queries / sizeof(uint4); i += kThreads)
    reinterpret_cast<uint4*>(&queries)[i] = {};
  // The last warp, since it is the least likely to have queries to rotate.
  const bool stores =
      !idle && !args.stored && (work.splits - 1) % gridDim.x == blockIdx.x && threadIdx.x >= kThreads - kWarp;
  auto* newest_keys =
      stores ? keys_in_page<typename Chunks::Element>(call.layer, page_of(call, work.info), work.kv_head) : nullptr;
  __syncthreads();
  wait_for_earlier_kernels();
  if (idle) return;

  take_in_queries<kType>(call, work, queries);
  if (stores) store_token<kType>(call, work.row, work.info.position, work.kv_head, newest_keys);

  const int warp = threadIdx.x / kWarp;
  const int block_floats = work.heads.size() * work.result_floats;
  const int quad_count = work.heads.size() * work.quads();
  const bool merges_here = work.splits == 1 || (gridDim.x == 1 && quad_count <= kThreads);
  QuadRun earlier;
  for (int split = blockIdx.x; split < work.splits; split += gridDim.x) {
    __syncthreads();
    const int first = work.first_block(split);
    if (work.blocks.contains(first + warp)) {
      attend_block<kType, Chunks>(call, work, queries, (first + warp) * kBlockTokens,
                                  block_results + warp * block_floats);
    }
    __syncthreads();
    for (int i = threadIdx.x; i < quad_count; i += kThreads) {
      const int query = i / work.quads();
      const int quad = i % work.quads();
      QuadRun run;
      for (int block = 0; block < kKvSplitBlocks; ++block) {
        if (!work.blocks.contains(first + block)) continue;
        run.append(block_results + block * block_floats + query * work.result_floats, work, quad);
      }
      if (!merges_here) {
        run.save(split_result(args, work, work.heads.begin + query, split), work, quad);
        continue;
      }
      if (split == 0) earlier = {Softmax::start(call.layer, work.heads.begin + query)};
      earlier.append(run.softmax, run.sums);
      if (split + 1 == work.splits) earlier.finish(call, work, work.heads.begin + query, quad);
    }
  }

  if (merges_here || !arrives_last(args, work)) return;
  for (int i = threadIdx.x; i < quad_count; i += kThreads) {
    const int head = work.heads.begin + i / work.quads();
    const int quad = i % work.quads();
    QuadRun total{Softmax::start(call.layer, head)};
#pragma unroll 8
    for (int split = 0; split < work.splits; ++split) total.append(split_result(args, work, head, split), work, quad);
    total.finish(call, work, head, quad);
  }
}

}  // namespace

void attention_decode(Stream& stream, const AttentionCall& call, int slots, const KvSplitScratch& scratch,
                      bool stored) {
  if (slots == 0) return;
  const Attention& layer = call.layer;
  const int group = std::min(layer.group_size, layer.query_heads.size());
  // The results of more of the widest heads would not fit the shared memory of every card.
  const int tile_heads = std::min(group, layer.head_size > kMaxNarrowHeadSize ? kQueries / 2 : kQueries);
  const int tiles_per_kv_head = ceil_div(group, tile_heads);
  const int tiles = layer.kv_heads.size() * tiles_per_kv_head;
  const int room = HeldChunks<1>::kBlocksPerMultiprocessor * stream.multiprocessors();
  // A recorded grid serves every length, so splits are shared among only as many thread blocks as fill the GPU.
  const dim3 grid(std::min(scratch.max_splits, ceil_div(room, tiles * slots)), tiles, slots);
  const size_t result_bytes =
      sizeof(float) * kKvSplitBlocks * tile_heads * footprint::kv_split_result_floats(layer.head_size);
  const Arguments args{call, scratch, tile_heads, tiles_per_kv_head, stored};
  dispatch_attention(call, [&](auto type, auto chunks) {
    constexpr DType kType = decltype(type)::value;
    constexpr int kChunks = decltype(chunks)::value;
    using Staged = StagedChunks<kChunks>;
    if constexpr (kChunks * kTile <= kMaxNarrowHeadSize) {
      const bool has_room =
          stream.shared_bytes_per_multiprocessor() > Staged::kBlocksPerMultiprocessor * Staged::kSharedBytes;
      if (2 * tiles * slots > room && has_room) {
        using StagedFp8 = Fp8Chunks<kType, StagedChunks<kChunks / 2>>;
        stream.launch(
            layer.fp8_cache ? decode_kernel<kType, kChunks, StagedFp8> : decode_kernel<kType, kChunks, Staged>,
            {grid, kThreads, Staged::kSharedBytes + result_bytes}, args);
        return;
      }
    }
    // The same registers hold twice the chunks, so up to a head size of 128 the values arrive with the keys.
    using HeldFp8 = Fp8Chunks<kType, HeldChunks<kChunks / 2, std::min(kChunks, 8)>>;
    stream.launch(
        layer.fp8_cache ? decode_kernel<kType, kChunks, HeldFp8> : decode_kernel<kType, kChunks, HeldChunks<kChunks>>,
        {grid, kThreads, result_bytes}, args);
  });
}

}  // namespace lockstep::cuda
