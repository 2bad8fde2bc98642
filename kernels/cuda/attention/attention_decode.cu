// Attention for a sequence's newest token. A thread block takes the query heads of one KV head through some splits of
// keys, after any prefix that a tile has attended to. If thread blocks share the splits, the last to end appends them.

#include <algorithm>

#include "kernels/cuda/attention/attention_split.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kThreads = kKvSplitBlocks * kWarp;

struct Arguments {
  AttentionCall call;
  KvSplitScratch scratch;
  int tiles_per_kv_head;
  bool stored;
  bool has_few_sequences;
};

/// What one thread block attends with.
struct Work {
  int row;
  RowInfo info;
  int kv_head;
  Range heads;   // local; at most kQueries
  Range blocks;  // those with a visible key, after the shared prefix
  int splits;    // likewise, counted from the first of them
  bool follows_prefix;

  __device__ SplitKeys keys_of(int split) const {
    const int first = (blocks.begin / kKvSplitBlocks + split) * kKvSplitBlocks;
    return {info.first_page, kv_head, first * kBlockTokens, info.position, {blocks.begin - first, blocks.end - first}};
  }
};

/// Four dimensions of one head, over a run of keys.
struct QuadRun {
  Softmax softmax;
  Quad sums{};

  __device__ static QuadRun saved(const Attention& layer, const float* result, int quad) {
    return {saved_softmax(layer, result), reinterpret_cast<const Quad*>(result)[quad]};
  }

  __device__ void append(const QuadRun& later) {
    const Blend blend = softmax.append(later.softmax);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums.at[i] = blend(sums.at[i], later.sums.at[i]);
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

__device__ Work find_work(const Arguments& args, int tile_heads) {
  const Attention& layer = args.call.layer;
  Work work{.kv_head = static_cast<int>(blockIdx.y) / args.tiles_per_kv_head};
  if (blockIdx.z >= args.call.step.header->decodes) return work;
  const DecodeRow decode = args.call.step.decode_rows[blockIdx.z];
  work.row = decode.row;
  work.info = decode.info;
  work.follows_prefix = layer.window == 0 && decode.shared_length > 0;
  work.heads = heads_of(layer, work.kv_head, blockIdx.y % args.tiles_per_kv_head, tile_heads);
  const int first_key = work.follows_prefix ? decode.shared_length : layer.first_visible(work.info.position);
  work.blocks = {first_key / kBlockTokens, work.info.position / kBlockTokens + 1};
  if (!work.heads.empty()) work.splits = ceil_div(work.blocks.end, kKvSplitBlocks) - work.blocks.begin / kKvSplitBlocks;
  return work;
}

/// Old keys and values do not depend on the kernel before this one, so they can be on their way while it ends. With
/// many sequences only the first few are, since all would not fit L2.
template <typename Steps>
__device__ void prefetch_split(const Arguments& args, const Work& work, int split) {
  const Steps steps(args.call, work.keys_of(split));
  if (!steps.has_keys()) return;
  if (args.has_few_sequences) {
    steps.prefetch_block();
  } else {
    steps.prefetch_first_steps();
  }
  if (const int column = threadIdx.x % kWarp * 8; column < args.call.layer.rope.columns)
    prefetch_to_l2(row_of<float>(args.call.layer.rope, work.info.position) + column);
}

/// Rotates and rounds the queries. The next token waits for this, so loads come before what needs them.
template <DType kType, int kChunks, int kRows>
__device__ void take_in_queries(const AttentionCall& call, const Work& work, QueryTile<kChunks, kRows>& queries) {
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

/// The query head of one of the lane's halves.
__device__ int own_head(const Work& work, int half) {
  return work.heads.begin + threadIdx.x % kWarp / 4 + kHalfHeads * half;
}

template <int kChunks>
__device__ int first_own_dimension() {
  return threadIdx.x / kWarp * kOwnChunks<kChunks> * kTile;
}

__device__ float* split_result(const Arguments& args, int head, int split) {
  const int64_t sequence_head = int64_t{blockIdx.z} * args.call.layer.query_heads.size() + head;
  return args.scratch.results + (sequence_head * args.scratch.max_splits + split) *
                                    footprint::kv_split_result_floats(args.call.layer.head_size);
}

/// Leaves one half of a split where QuadRun finds it.
template <int kChunks>
__device__ void save_split(const Arguments& args, const Work& work, int split, int half,
                           const RunResult<kChunks>& result) {
  if (own_head(work, half) >= work.heads.end) return;
  result.sums.save(args.call.layer, split_result(args, own_head(work, half), split), half,
                   first_own_dimension<kChunks>(), result.softmax[half]);
}

/// True in the last of the thread blocks that share these heads, which then sees all their results.
__device__ bool arrives_last(const Arguments& args, const Work& work) {
  __syncthreads();
  bool last = false;
  if (threadIdx.x == 0) {
    int* arrivals = args.scratch.arrivals + blockIdx.z * args.call.layer.query_heads.size() + work.heads.begin;
    last = arrive_last(arrivals, min(static_cast<int>(gridDim.x), work.splits));
  }
  return __syncthreads_or(last) != 0;
}

__device__ void append_saved_splits(const Arguments& args, const Work& work) {
  const Attention& layer = args.call.layer;
  const int quads = result_quads(layer);
  for (int i = threadIdx.x; i < work.heads.size() * quads; i += kThreads) {
    const int head = work.heads.begin + i / quads;
    const int quad = i % quads;
    QuadRun total = work.follows_prefix ? QuadRun::saved(layer, prefix_result(args.call, blockIdx.z, head), quad)
                                        : QuadRun{Softmax::start(layer, head)};
#pragma unroll 8
    for (int split = 0; split < work.splits; ++split)
      total.append(QuadRun::saved(layer, split_result(args, head, split), quad));
    total.finish(args.call, work, head, quad);
  }
}

/// The result before the first of the work's splits.
template <int kChunks, int kHalves>
__device__ RunResult<kChunks> start_of(const AttentionCall& call, const Work& work) {
  RunResult<kChunks> start;
#pragma unroll
  for (int half = 0; half < kHalves; ++half) {
    const int head = min(own_head(work, half), work.heads.end - 1);
    const float* saved = prefix_result(call, blockIdx.z, head);
    start.softmax[half] = work.follows_prefix ? saved_softmax(call.layer, saved) : Softmax::start(call.layer, head);
    if (work.follows_prefix) start.sums.load(call.layer, saved, half, first_own_dimension<kChunks>());
  }
  return start;
}

template <DType kType, typename Chunks, int kHalves, int kChunks, int kRows>
__device__ void attend_splits(const Arguments& args, const Work& work, const QueryTile<kChunks, kRows>& queries) {
  __shared__ BlockExchange<kHalves> exchange;
  const AttentionCall& call = args.call;
  const bool works_alone = work.splits == 1 || gridDim.x == 1;
  RunResult<kChunks> total = start_of<kChunks, kHalves>(call, work);
  for (int split = blockIdx.x; split < work.splits; split += gridDim.x) {
    const auto result = SplitAttention<kType, Chunks, kHalves>(call, work.keys_of(split), exchange).run(queries);
    if (works_alone) {
      total.append(result);
    } else {
#pragma unroll
      for (int half = 0; half < kHalves; ++half) save_split(args, work, split, half, result);
    }
  }
  if (works_alone) {
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      if (own_head(work, half) >= work.heads.end) continue;
      total.sums.template store<kType>(call, half, work.row, own_head(work, half), first_own_dimension<kChunks>(),
                                       total.softmax);
    }
  } else if (arrives_last(args, work)) {
    append_saved_splits(args, work);
  }
}

/// Four thread blocks share a multiprocessor if their sums fit its registers.
constexpr int resident_blocks(int chunks, int halves) { return chunks * halves <= 16 ? 4 : 2; }

template <DType kType, typename Chunks, int kHalves>
__global__ void __launch_bounds__(kThreads, resident_blocks(Chunks::kChunks, kHalves))
    decode_kernel(const __grid_constant__ Arguments args) {
  __shared__ QueryTile<Chunks::kChunks, kHalves * kHalfHeads> queries;
  const AttentionCall& call = args.call;
  let_next_kernel_start();
  const Work work = find_work(args, kHalves * kHalfHeads);
  const bool idle = blockIdx.x >= work.splits;
  // One block that waits is enough to keep kernels in order. The others make room for the next kernel.
  if (idle && blockIdx.x + blockIdx.y + blockIdx.z > 0) return;
  if (!idle) prefetch_split<typename Chunks::Steps>(args, work, blockIdx.x);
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
  __syncthreads();
  attend_splits<kType, Chunks, kHalves>(args, work, queries);
}

int local_group_size(const Attention& layer) { return std::min(layer.group_size, layer.query_heads.size()); }

template <DType kType, int kChunks, int kHalves>
void launch(Stream& stream, Arguments args, int slots) {
  const Attention& layer = args.call.layer;
  args.tiles_per_kv_head = ceil_div(local_group_size(layer), kHalves * kHalfHeads);
  const int tiles = layer.kv_heads.size() * args.tiles_per_kv_head;
  const int split_bytes = 2 * kKvSplitTokens * layer.head_size * (layer.fp8_cache ? 1 : 2);
  args.has_few_sequences = tiles * slots <= std::min(stream.multiprocessors(), stream.l2_bytes() / split_bytes);
  // A recorded grid serves every length, so splits are shared among only as many thread blocks as fill the GPU.
  const bool has_scratch = slots * layer.query_heads.size() <= footprint::kMostSplitHeads;
  const int room = has_scratch ? 2 * stream.multiprocessors() : 1;
  const dim3 grid(std::min(args.scratch.max_splits, ceil_div(room, tiles * slots)), tiles, slots);
  static_assert(FullChunks<kChunks>::Steps::kSharedBytes + sizeof(QueryTile<kChunks, kHalves * kHalfHeads>) <=
                kPortableSharedBytes);
  stream.launch(layer.fp8_cache ? decode_kernel<kType, Fp8Chunks<kType, kChunks>, kHalves>
                                : decode_kernel<kType, FullChunks<kChunks>, kHalves>,
                {grid, kThreads, FullChunks<kChunks>::Steps::kSharedBytes}, args);
}

}  // namespace

void attention_decode(Stream& stream, const AttentionCall& call, int slots, const KvSplitScratch& scratch,
                      bool stored) {
  if (slots == 0) return;
  const Arguments args{.call = call, .scratch = scratch, .stored = stored};
  dispatch_attention(call, [&](auto type, auto chunks) {
    constexpr DType kType = decltype(type)::value;
    constexpr int kChunks = decltype(chunks)::value;
    // Of the widest heads, the sums of two halves would not fit the registers.
    if constexpr (kChunks * kTile <= kMaxNarrowHeadSize) {
      if (local_group_size(call.layer) > kHalfHeads) return launch<kType, kChunks, 2>(stream, args, slots);
    }
    launch<kType, kChunks, 1>(stream, args, slots);
  });
}

}  // namespace lockstep::cuda
