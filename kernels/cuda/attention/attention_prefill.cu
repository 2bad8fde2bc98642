// Attention for chunks of prompts and shared prefixes. A warp takes 16 queries of one head through all their keys. The
// thread block copies a block's keys and values piece by piece, each while its warps work on the piece before.

#include <algorithm>

#include "kernels/cuda/attention/attention_block.cuh"
#include "kernels/cuda/attention/attention_queries.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kWarps = kTileRows / kQueries;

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

/// Brings the pieces of block after block, as the warps reach them: warp w those of page w. In 8 bits, a lane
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
  const uint4* page;  ///< The head's start in it.
  const uint4* next_page = nullptr;
  PageFactors<kType> factors;

  __device__ uint4& unit(int piece, int index, int chunk) const {
    return shared.pieces[piece % 2][index][chunk % kPieceChunks][threadIdx.x % kWarp];
  }

  __device__ void start(int piece) {
    const int first_value = blockIdx.z * kValueChunks<kChunks> / kUnitChunks<Element> + (piece - kKeyPieces) * kUnits;
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      if (i >= units) break;
      copy_unit(shared_address(&unit(piece, threadIdx.x / kWarp, i * kUnitChunks<Element>)),
                page + (piece < kKeyPieces ? key_unit<Element>(piece * kUnits + i, units)
                                           : value_unit(first_value + i, units)));
    }
    close_copy_group();
    if (kIsFp8<Element> && piece == 0) factors.load(factors_in_page(page, units));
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
  __device__ uint4 key_chunk(int index, int chunk) const {
    return read_units<Element>(unit(chunk / kPieceChunks, index, chunk));
  }
  __device__ uint4 value_chunk(int index, int chunk) const { return key_chunk(index, kChunks + chunk); }
};

/// Adds a block's weighted values to those of its split. `last_position` is the greatest in the warp.
template <DType kType, int kChunks, typename Pieces>
__device__ void weigh_values(WeightedSums<kChunks>& sums, const BlockScores& scores, Pieces& pieces, int first_key,
                             int last_position) {
  uint4 weights[kBlockPages];
  uint2 masks[kBlockPages];
#pragma unroll
  for (int page = 0; page < kBlockPages; ++page) {
    weights[page] = scores.rounded<kType>(page);
    masks[page] = value_mask(first_key + page * kPageTokens, last_position);
  }
#pragma unroll
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    pieces.reach_values(chunk);
#pragma unroll
    for (int page = 0; page < kBlockPages; ++page)
      multiply_square<kType>(sums.at + 8 * chunk, weights[page], masked(pieces.value_chunk(page, chunk), masks[page]));
  }
}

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
  if (tile.rows == 0) return;
  const Range keys{layer.first_visible(tile.first_position) / kBlockTokens * kBlockTokens, tile.last_position + 1};
  const HeadPages<Element> pages(call, tile.first_page, kv_head, keys.end - 1);
  const auto own_page = [&](int key) { return pages.locate(key + warp * kPageTokens); };
  PieceStream<kType, kChunks, Element> pieces{shared, units_in_page<Element>(layer), own_page(keys.begin)};
  pieces.start(0);

  const int first_query = warp * kQueries;
  const int first_position = tile.first_position + first_query;
  const int last_position = min(first_position + kQueries - 1, tile.last_position);
  QueryTile<kChunks>& queries = shared.queries[warp];
  for_each_query_quad<kType, kQueries, kChunks * kTile, 1>(
      call, {tile, first_query}, {head, head + 1}, [&](int /*head*/, int query, int dimension, uint2 quad) {
        *reinterpret_cast<uint2*>(&queries.at[query][dimension]) = quad;
      });

  const int positions[2] = {min(first_position + lane / 4, last_position),
                            min(first_position + lane / 4 + 8, last_position)};
  const Softmax sink = Softmax::start(layer, head);
  Softmax total[2] = {sink, sink};
  WeightedSums<kValueChunks<kChunks>> total_sums;
  for (int split_key = keys.begin / kKvSplitTokens * kKvSplitTokens; split_key < keys.end;
       split_key += kKvSplitTokens) {
    Softmax split[2];
    WeightedSums<kValueChunks<kChunks>> split_sums;
#pragma unroll 1
    for (int key = max(split_key, keys.begin); key < min(split_key + kKvSplitTokens, keys.end); key += kBlockTokens) {
      pieces.next_page = key + kBlockTokens < keys.end ? own_page(key + kBlockTokens) : nullptr;
      BlockScores scores;
      scores.multiply<kType>(queries, pieces);
      float factors[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        scores.mask(half, key, positions[half], layer);
        factors[half] = split[half].make_room(scores.maximum(half, layer));
        split[half].add(factors[half], scores.exponentiate(half, split[half].shift, layer));
      }
      split_sums.rescale(factors);
      weigh_values<kType>(split_sums, scores, pieces, key, last_position);
    }
    total_sums.append({total[0].append(join_lanes(split[0])), total[1].append(join_lanes(split[1]))}, split_sums);
  }

  if (tile.is_shared_prefix) return total_sums.save_prefix(call, tile, first_query, head, total);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = first_query + lane / 4 + 8 * half;
    if (query >= tile.rows) continue;
    total_sums.template store<kType>(call, half, tile.first_row + query, head,
                                     blockIdx.z * kValueChunks<kChunks> * kTile, total);
  }
}

}  // namespace

void attention_prefill(Stream& stream, const AttentionCall& call, int tiles) {
  dispatch_attention(call, [&](auto type, auto chunks) {
    constexpr DType kType = decltype(type)::value;
    constexpr int kChunks = decltype(chunks)::value;
    static_assert(sizeof(SharedTiles<kChunks>) <= kPortableSharedBytes);
    stream.launch(
        call.layer.fp8_cache ? prefill_kernel<kType, kChunks, uint8_t> : prefill_kernel<kType, kChunks, uint16_t>,
        {dim3(call.layer.query_heads.size(), tiles, kChunks / kValueChunks<kChunks>), kWarps * kWarp,
         sizeof(SharedTiles<kChunks>)},
        call);
  });
}

}  // namespace lockstep::cuda
