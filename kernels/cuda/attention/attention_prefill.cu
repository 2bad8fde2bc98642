// Attention for chunks of prompts. A warp takes 16 consecutive tokens of one head through all their keys. The
// thread block copies a block's keys and values piece by piece, each while its warps work on the piece before.

#include <algorithm>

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

/// The dimensions of the result that one thread block computes. The sums of more would not fit the registers, so the
/// widest heads are scored by two.
template <int kChunks>
inline constexpr int kValueChunks = std::min(kChunks, kMaxNarrowHeadSize / kTile);

/// Two pieces of a block in a 16-bit cache's order. Chunks past the head's own are zero. A piece is all keys or all
/// values, except that the widest heads need smaller ones to fit the shared memory of every card.
template <int kChunks>
struct SharedTiles {
  static constexpr int kPieceChunks = kChunks == kValueChunks<kChunks> ? kChunks : 8;

  uint4 pieces[2][kBlockPages][kPieceChunks][kWarp];
  QueryTile<kChunks> queries[kWarps];
};

/// Brings the pieces of block after block, as BlockAttention reaches them: warp w those of page w. In 8 bits, a lane
/// expands in place what it has copied itself.
template <DType kType, int kChunks, typename Element>
struct PieceStream {
  static_assert(kWarps == kBlockPages);
  static constexpr int kPieceChunks = SharedTiles<kChunks>::kPieceChunks;
  static constexpr int kKeyPieces = kChunks / kPieceChunks;
  static constexpr int kPieces = kKeyPieces + kValueChunks<kChunks> / kPieceChunks;
  static constexpr int kUnits = kPieceChunks / kUnitChunks<Element>;

  SharedTiles<kChunks>& shared;
  int units;          ///< Of a page's keys, and again of its values.
  const uint4* page;  ///< This lane's first unit in it.
  const uint4* next_page = nullptr;
  PageFactors<kType> factors;

  __device__ uint4& unit(int piece, int index, int chunk) const {
    return shared.pieces[piece % 2][index][chunk % kPieceChunks][threadIdx.x % kWarp];
  }

  __device__ void start(int piece) {
    const int first_value = units + blockIdx.z * kValueChunks<kChunks> / kUnitChunks<Element>;
    const int first = piece < kKeyPieces ? piece * kUnits : first_value + (piece - kKeyPieces) * kUnits;
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      if (i >= units) break;
      copy_unit(shared_address(&unit(piece, threadIdx.x / kWarp, i * kUnitChunks<Element>)),
                page + (first + i) * kWarp);
    }
    close_copy_group();
    if (kIsFp8<Element> && piece == 0) factors.load(page, units);
  }

  /// Also ends the reading of the piece before, whose place the next one takes.
  __device__ void reach(int piece) {
    wait_for_copies<0>();
    if constexpr (kIsFp8<Element>) {
#pragma unroll
      for (int i = 0; i < kUnits; ++i) {
        if (i >= units) break;
        const uint4 codes = unit(piece, threadIdx.x / kWarp, 2 * i);
#pragma unroll
        for (int chunk = 2 * i; chunk < 2 * i + 2; ++chunk) {
          unit(piece, threadIdx.x / kWarp, chunk) =
              piece < kKeyPieces ? factors.key_chunk(codes, chunk) : factors.value_chunk(codes, chunk);
        }
      }
    }
    __syncthreads();
    if (piece + 1 == kPieces) page = next_page;
    if (page != nullptr) start((piece + 1) % kPieces);
  }

  __device__ void reach_keys(int chunk) {
    if (chunk % kPieceChunks == 0) reach(chunk / kPieceChunks);
  }
  __device__ void reach_values(int chunk) { reach_keys(kChunks + chunk); }
  __device__ uint4 key_chunk(int index, int chunk) const { return unit(chunk / kPieceChunks, index, chunk); }
  __device__ uint4 value_chunk(int index, int chunk) const { return key_chunk(index, kChunks + chunk); }
};

template <DType kType, int kChunks, typename Element>
__global__ void __launch_bounds__(kWarps* kWarp) prefill_kernel(const __grid_constant__ AttentionCall call) {
  extern __shared__ uint4 shared_units[];
  auto& shared = *reinterpret_cast<SharedTiles<kChunks>*>(shared_units);
  for (int i = threadIdx.x; i < sizeof shared.pieces / sizeof(uint4); i += blockDim.x) shared_units[i] = {};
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
  PieceStream<kType, kChunks, Element> pieces{shared, units_in_page<Element>(layer), own_page(keys.begin)};
  pieces.start(0);

  const int rows = min(kQueries, tile.rows - warp * kQueries);  // none, or fewer, in a chunk's last tile
  const int first_row = tile.first_row + warp * kQueries;
  const int first_position = start.position + warp * kQueries;
  const int last_position = first_position + rows - 1;
  QueryTile<kChunks>& queries = shared.queries[warp];
  for_each_rotated_quad<kQueries, kChunks * kTile>(
      call, first_row, first_position, rows, head, [&](int query, int dimension, const Quad& quad) {
        *reinterpret_cast<uint2*>(&queries.at[query][dimension]) = narrow_quad(quad, kType);
      });

  const int positions[2] = {min(first_position + lane / 4, last_position),
                            min(first_position + lane / 4 + 8, last_position)};
  const Softmax sink = Softmax::start(layer, head);
  Run<kValueChunks<kChunks>> total{{sink, sink}};
  for (int split_key = keys.begin / kKvSplitTokens * kKvSplitTokens; split_key < keys.end;
       split_key += kKvSplitTokens) {
    Run<kValueChunks<kChunks>> split;
#pragma unroll 1
    for (int key = max(split_key, keys.begin); key < min(split_key + kKvSplitTokens, keys.end); key += kBlockTokens) {
      pieces.next_page = key + kBlockTokens < keys.end ? own_page(key + kBlockTokens) : nullptr;
      BlockAttention<kType, kChunks> block;
      block.score(queries, pieces, key, positions, last_position, layer);
      const Blend blends[2] = {split.softmax[0].append(block.softmax[0]), split.softmax[1].append(block.softmax[1])};
#pragma unroll
      for (int chunk = 0; chunk < kValueChunks<kChunks>; ++chunk) {
        float sums[2][4] = {};
        block.weigh_values(pieces, chunk, sums);
        split.append_chunk(chunk, blends, sums);
      }
    }
    const Blend blends[2] = {total.softmax[0].append(split.softmax[0]), total.softmax[1].append(split.softmax[1])};
#pragma unroll
    for (int chunk = 0; chunk < kValueChunks<kChunks>; ++chunk) total.append_chunk(chunk, blends, split.sums[chunk]);
  }

#pragma unroll
  for (int i = 0; i < 4 * kValueChunks<kChunks>; ++i) {
    const int half = i % 2;
    const int query = lane / 4 + 8 * half;
    if (query >= rows) continue;
    store_pair<kType>(call, first_row + query, head,
                      blockIdx.z * kValueChunks<kChunks> * kTile + i / 2 * 8 + lane % 4 * 2, total.softmax[half],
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
        {dim3(call.layer.query_heads.size(), tiles, kChunks / kValueChunks<kChunks>), kWarps * kWarp,
         sizeof(SharedTiles<kChunks>)},
        call);
  });
}

}  // namespace lockstep::cuda
