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

/// A block of keys and values in shared memory, in the cache's order. Chunks past the head's own are zero.
template <int kChunks>
struct SharedBlock {
  enum Half { kKeys, kValues };

  uint4 units[2][kBlockPages][kChunks][kWarp];

  /// Warp w copies page w, of which `keys` is this lane's first unit.
  __device__ void start_copy(Half half, const uint4* keys, int chunks) {
    static_assert(kWarps == kBlockPages);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (chunk >= chunks) break;
      copy_unit(shared_address(&units[half][threadIdx.x / kWarp][chunk][threadIdx.x % kWarp]),
                keys + (half * chunks + chunk) * kWarp);
    }
    close_copy_group();
  }

  /// Also ends the reading of the other half, which may then be overwritten.
  __device__ static void finish_copy() {
    wait_for_copies<0>();
    __syncthreads();
  }

  __device__ void reach_keys(int /*chunk*/) const {}
  __device__ void reach_values(int /*chunk*/) const {}
  __device__ uint4 key_chunk(int page, int chunk) const { return units[kKeys][page][chunk][threadIdx.x % kWarp]; }
  __device__ uint4 value_chunk(int page, int chunk) const { return units[kValues][page][chunk][threadIdx.x % kWarp]; }
};

template <int kChunks>
struct SharedTiles {
  SharedBlock<kChunks> block;
  QueryTile<kChunks> queries[kWarps];
};

template <DType kType, int kChunks>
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
    return lane_in_page(call, start.first_page, kv_head, key + warp * kPageTokens, keys.end - 1);
  };
  const int chunks = padded_head(layer) / kTile;
  const uint4* page = own_page(keys.begin);
  staged.start_copy(staged.kKeys, page, chunks);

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
      staged.finish_copy();
      staged.start_copy(staged.kValues, page, chunks);
      page = own_page(key + kBlockTokens);
      if (attends) block.score(queries, staged, key, positions, last_position, layer);
      staged.finish_copy();
      if (key + kBlockTokens < keys.end) staged.start_copy(staged.kKeys, page, chunks);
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
    constexpr int kChunks = decltype(chunks)::value;
    stream.launch(prefill_kernel<decltype(type)::value, kChunks>,
                  {dim3(call.layer.query_heads.size(), tiles), kWarps * kWarp, sizeof(SharedTiles<kChunks>)}, call);
  });
}

}  // namespace lockstep::cuda
