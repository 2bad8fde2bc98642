// Attention for chunks of prompts. A warp takes 16 consecutive tokens of one head through all their keys. The
// thread block copies a block's values while its warps score the keys, and the next keys while they weigh the values.

#include "kernels/cuda/attention/attention_block.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kWarps = kTileRows / kQueries;

/// A lane's part of the weighted sums over a run of keys, laid out as BlockAttention::weigh_values gives them.
template <int kChunks>
struct Run {
  Softmax softmax[2];
  float sums[kChunks][2][4] = {};

  __device__ void append_chunk(int chunk, const Blend (&blends)[2], const float (&later)[2][4]) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float& sum = sums[chunk][i / 4][i % 4];
      sum = blends[i % 4 / 2](sum, later[i / 4][i % 4]);
    }
  }
};

enum Half { kKeys, kValues };

/// A block of keys and values in shared memory, in a 16-bit cache's order. Chunks past the head's own are zero.
template <int kChunks>
struct SharedBlock {
  uint4 units[2][kBlockPages][kChunks][kWarp];

  __device__ void reach_keys(int /*chunk*/) const {}
  __device__ void reach_values(int /*chunk*/) const {}
  __device__ uint4 key_chunk(int page, int chunk) const { return units[kKeys][page][chunk][threadIdx.x % kWarp]; }
  __device__ uint4 value_chunk(int page, int chunk) const { return units[kValues][page][chunk][threadIdx.x % kWarp]; }
};

/// Fills a SharedBlock: warp w brings page w. In 8 bits, a lane expands in place what it has copied itself.
template <DType kType, int kChunks, typename Element>
struct PageCopier {
  static_assert(kWarps == kBlockPages);
  static constexpr int kUnits = kChunks / kUnitChunks<Element>;

  SharedBlock<kChunks>& block;
  PageFactors<kType> factors;

  __device__ uint4& own(Half half, int chunk) const {
    return block.units[half][threadIdx.x / kWarp][chunk][threadIdx.x % kWarp];
  }

  /// `keys` is this lane's first unit in the page, of `units`. A page's keys come before its values.
  __device__ void start(Half half, const uint4* keys, int units) {
#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) {
      if (unit >= units) break;
      copy_unit(shared_address(&own(half, unit * kUnitChunks<Element>)), keys + (half * units + unit) * kWarp);
    }
    close_copy_group();
    if (kIsFp8<Element> && half == kKeys) factors.load(keys, units);
  }

  /// Also ends the reading of the other half, which may then be overwritten.
  __device__ void finish(Half half, int units) const {
    wait_for_copies<0>();
    if constexpr (kIsFp8<Element>) {
#pragma unroll
      for (int unit = 0; unit < kUnits; ++unit) {
        if (unit >= units) break;
        const uint4 codes = own(half, 2 * unit);
#pragma unroll
        for (int chunk = 2 * unit; chunk < 2 * unit + 2; ++chunk)
          own(half, chunk) = half == kKeys ? factors.key_chunk(codes, chunk) : factors.value_chunk(codes, chunk);
      }
    }
    __syncthreads();
  }
};

template <int kChunks>
struct SharedTiles {
  SharedBlock<kChunks> block;
  QueryTile<kChunks> queries[kWarps];
};

template <DType kType, int kChunks, typename Element>
__global__ void __launch_bounds__(kWarps* kWarp) prefill_kernel(const __grid_constant__ AttentionCall call) {
  extern __shared__ uint4 shared_units[];
  auto& [staged, query_tiles] = *reinterpret_cast<SharedTiles<kChunks>*>(shared_units);
  for (int i = threadIdx.x; i < sizeof staged / sizeof(uint4); i += blockDim.x) shared_units[i] = {};
  __syncthreads();
  wait_for_earlier_kernels();
  const Attention& layer = call.layer;
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  const int head = blockIdx.x;
  const int kv_head = (layer.query_heads.begin + head) / layer.group_size - layer.kv_heads.begin;
  // Late tokens have the most work, so they start first.
  const PrefillTile tile = call.step.tiles[gridDim.y - 1 - blockIdx.y];
  const RowInfo start = call.step.rows[tile.first_row];
  const Range keys{layer.first_visible(start.position) / kBlockTokens * kBlockTokens, start.position + tile.rows};
  const auto own_page = [&](int key) {
    return lane_in_page<Element>(call, start.first_page, kv_head, key + warp * kPageTokens, keys.end - 1);
  };
  const int units = units_in_page<Element>(layer);
  PageCopier<kType, kChunks, Element> copier{staged};
  const uint4* page = own_page(keys.begin);
  copier.start(kKeys, page, units);

  const int rows = min(kQueries, tile.rows - warp * kQueries);  // none, or fewer, in a chunk's last tile
  const int first_row = tile.first_row + warp * kQueries;
  const int first_position = start.position + warp * kQueries;
  const int last_position = first_position + rows - 1;
  QueryTile<kChunks>& queries = query_tiles[warp];
  for_each_rotated_quad<kQueries, kChunks * kTile>(
      call, first_row, first_position, rows, head, [&](int query, int dimension, const Quad& quad) {
        *reinterpret_cast<uint2*>(&queries.at[query][dimension]) = narrow_quad(quad, kType);
      });

  const int positions[2] = {min(first_position + lane / 4, last_position),
                            min(first_position + lane / 4 + 8, last_position)};
  Run<kChunks> total;
  for (int split_key = keys.begin / kKvSplitTokens * kKvSplitTokens; split_key < keys.end;
       split_key += kKvSplitTokens) {
    Run<kChunks> split;
#pragma unroll 1
    for (int key = max(split_key, keys.begin); key < min(split_key + kKvSplitTokens, keys.end); key += kBlockTokens) {
      const bool attends = rows > 0 && key <= last_position;

      BlockAttention<kType, kChunks> block;
      copier.finish(kKeys, units);
      copier.start(kValues, page, units);
      page = own_page(key + kBlockTokens);
      if (attends) block.score(queries, staged, key, positions, last_position, layer);
      copier.finish(kValues, units);
      if (key + kBlockTokens < keys.end) copier.start(kKeys, page, units);
      if (!attends) continue;
      const Blend blends[2] = {split.softmax[0].append(block.softmax[0]), split.softmax[1].append(block.softmax[1])};
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        float sums[2][4] = {};
        block.weigh_values(staged, chunk, sums);
        split.append_chunk(chunk, blends, sums);
      }
    }
    const Blend blends[2] = {total.softmax[0].append(split.softmax[0]), total.softmax[1].append(split.softmax[1])};
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) total.append_chunk(chunk, blends, split.sums[chunk]);
  }

#pragma unroll
  for (int i = 0; i < 4 * kChunks; ++i) {
    const int half = i % 2;
    const int query = lane / 4 + 8 * half;
    if (query >= rows) continue;
    store_pair<kType>(call, first_row + query, head, i / 2 * 8 + lane % 4 * 2, total.softmax[half],
                      total.sums[i / 4][i / 2 % 2] + 2 * half);
  }
}

}  // namespace

void attention_prefill(Stream& stream, const AttentionCall& call, int tiles) {
  dispatch_attention(call, [&](auto type, auto chunks) {
    constexpr DType kType = decltype(type)::value;
    constexpr int kChunks = decltype(chunks)::value;
    stream.launch(
        call.layer.fp8_cache ? prefill_kernel<kType, kChunks, uint8_t> : prefill_kernel<kType, kChunks, uint16_t>,
        {dim3(call.layer.query_heads.size(), tiles), kWarps * kWarp, sizeof(SharedTiles<kChunks>)}, call);
  });
}

}  // namespace lockstep::cuda
