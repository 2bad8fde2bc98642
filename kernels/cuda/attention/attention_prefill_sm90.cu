// attention_prefill.cu for Hopper, with the same arithmetic (attention_block.cuh). A thread block takes a tile's
// queries for two query heads that share their keys, with a group of four warps for each. A third group brings blocks
// of keys and values from the cache.

#include <algorithm>

#include "kernels/cuda/attention/attention_copier_sm90.cuh"
#include "kernels/cuda/attention/attention_pipeline_sm90.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kThreads = (kHeadsAtOnce + 1) * kGroupThreads;

template <int kChunks>
struct Shared {
  HeadTile<kChunks> tiles[kHeadsAtOnce];
  StageRing<kChunks> ring;
};

struct Arguments {
  AttentionCall call;
  int pairs_per_kv_head;
  int multiprocessors;
};

/// For the thread block at (x, y) in the grid.
__device__ TileWork find_work(const Arguments& args, unsigned x, unsigned y) {
  const Attention& layer = args.call.layer;
  // Late tokens have the most work, so they start first.
  const PrefillTile tile = args.call.step.tiles[gridDim.y - 1 - y];
  const int kv_head = x / args.pairs_per_kv_head;
  const Range blocks{layer.first_visible(tile.first_position) / kBlockTokens, tile.last_position / kBlockTokens + 1};
  return {tile,
          heads_of(layer, kv_head, x % args.pairs_per_kv_head, kHeadsAtOnce),
          {tile.first_page, kv_head, tile.last_position, blocks}};
}

/// Nothing hides a thread block's wait for its queries. So they are brought to L2 by the block that is likely to end as
/// it starts.
__device__ void prefetch_later_queries(const Arguments& args) {
  constexpr int kLineFloats = 32;
  constexpr int kRowThreads = kGroupThreads / kTileRows;
  const unsigned later = blockIdx.y * gridDim.x + blockIdx.x + args.multiprocessors;
  if (later >= gridDim.x * gridDim.y) return;
  const TileWork work = find_work(args, later % gridDim.x, later / gridDim.x);
  const int row = threadIdx.x % kGroupThreads / kRowThreads;
  if (row >= work.tile.rows || work.tile.is_shared_prefix) return;
  const float* queries = row_of<float>(args.call.qkv, work.tile.first_row + row);
  const int size = args.call.layer.head_size;
  for (int i = work.heads.begin * size + threadIdx.x % kRowThreads * kLineFloats; i < work.heads.end * size;
       i += kRowThreads * kLineFloats)
    prefetch_to_l2(queries + i);
}

template <DType kType, int kChunks, typename Element>
__global__ void __launch_bounds__(kThreads, 1) prefill_kernel(const __grid_constant__ Arguments args) {
  extern __shared__ __align__(128) uint4 shared_units[];
  auto& shared = *reinterpret_cast<Shared<kChunks>*>(shared_units);
  const AttentionCall& call = args.call;
  let_next_kernel_start();
  const TileWork work = find_work(args, blockIdx.x, blockIdx.y);
  if (work.heads.empty() || work.tile.rows == 0) return;
  const int group = uniform_warp() / kGroupWarps;
  if (group == kHeadsAtOnce) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    PageCopier<kType, Element, kChunks>(call, work.keys, shared.ring).run(kGroupWarps * work.heads.size());
    prefetch_later_queries(args);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    wait_for_earlier_kernels();
    stage_queries<kType>(call, work, shared.tiles);
    meet_block();
    if (const int head = work.heads.begin + group; head < work.heads.end)
      HeadPipeline<kType, kChunks, Element>(call, work, shared.ring, shared.tiles[group], head).run();
  }
}

}  // namespace

void attention_prefill_sm90(Stream& stream, const AttentionCall& call, int tiles) {
  const Attention& layer = call.layer;
  const int pairs = ceil_div(std::min(layer.group_size, layer.query_heads.size()), kHeadsAtOnce);
  dispatch_attention(call, [&](auto type, auto chunks) {
    constexpr DType kType = decltype(type)::value;
    constexpr int kChunks = decltype(chunks)::value;
    if constexpr (kChunks * kTile <= kMaxNarrowHeadSize) {
      const dim3 grid(layer.kv_heads.size() * pairs, tiles, kChunks / kStagedValueChunks<kChunks>);
      stream.launch(
          layer.fp8_cache ? prefill_kernel<kType, kChunks, uint8_t> : prefill_kernel<kType, kChunks, uint16_t>,
          {grid, kThreads, sizeof(Shared<kChunks>)}, Arguments{call, pairs, stream.multiprocessors()});
    } else {
      attention_prefill(stream, call, tiles);  // its queries and keys would not fit shared memory
    }
  });
}

}  // namespace lockstep::cuda
