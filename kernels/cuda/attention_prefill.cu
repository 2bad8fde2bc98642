// Attention for chunks of prompts. A warp takes 16 consecutive tokens of one head through all their keys.

#include "kernels/cuda/attention_block.cuh"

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

template <DType kType, int kChunks>
__global__ void __launch_bounds__(kWarps* kWarp) prefill_kernel(const __grid_constant__ AttentionCall call) {
  __shared__ QueryTile<kChunks> tiles[kWarps];
  wait_for_earlier_kernels();
  const Attention& layer = call.layer;
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  const int head = blockIdx.x;
  const int kv_head = (layer.query_heads.begin + head) / layer.group_size - layer.kv_heads.begin;
  const PrefillTile tile =
      call.step.tiles[gridDim.y - 1 - blockIdx.y];  // late tokens have most work, so start them first
  const int rows = min(kQueries, tile.rows - warp * kQueries);
  if (rows <= 0) return;
  const int first_row = tile.first_row + warp * kQueries;
  const RowInfo first = call.step.rows[first_row];
  const int last_position = first.position + rows - 1;

  QueryTile<kChunks>& queries = tiles[warp];
#pragma unroll 4
  for (int i = lane; i < kQueries * kChunks * kTile; i += kWarp) {
    const int query = i / (kChunks * kTile);
    const int dimension = i % (kChunks * kTile);
    const float value = query < rows ? turned(call, first_row + query, first.position + query, head, dimension) : 0;
    queries.at[query][dimension] = narrow(value, kType);
  }
  __syncwarp();

  const int positions[2] = {min(first.position + lane / 4, last_position),
                            min(first.position + lane / 4 + 8, last_position)};
  const int first_key = layer.first_visible(first.position) / kBlockTokens * kBlockTokens;
  Run<kChunks> total;
  for (int span_key = first_key / kSpanTokens * kSpanTokens; span_key <= last_position; span_key += kSpanTokens) {
    Run<kChunks> span;
#pragma unroll 1
    for (int key = max(span_key, first_key); key < span_key + kSpanTokens && key <= last_position;
         key += kBlockTokens) {
      const BlockPages pages(call, first.first_page, kv_head, key, last_position);
      const BlockAttention<kType, kChunks> block(queries, pages, key, positions, last_position, layer);
      const Blend blends[2] = {span.softmax[0].append(block.softmax[0]), span.softmax[1].append(block.softmax[1])};
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        float sums[2][4] = {};
        block.weigh_values(pages, chunk, sums);
        span.append_chunk(chunk, blends, sums);
      }
    }
    const Blend blends[2] = {total.softmax[0].append(span.softmax[0]), total.softmax[1].append(span.softmax[1])};
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) total.append_chunk(chunk, blends, span.sums[chunk]);
  }

#pragma unroll
  for (int i = 0; i < 4 * kChunks; ++i) {
    const int half = i % 2;
    const int query = lane / 4 + 8 * half;
    const int dimension = i / 2 * 8 + lane % 4 * 2;
    if (query >= rows || dimension >= layer.head_size) continue;
    const float(&sums)[4] = total.sums[i / 4][i / 2 % 2];
    const Softmax& softmax = total.softmax[half];
    *reinterpret_cast<uint32_t*>(row_of<uint16_t>(call.out, first_row + query) + head * layer.head_size + dimension) =
        narrow_pair(softmax.finish(sums[2 * half]), softmax.finish(sums[2 * half + 1]), kType);
  }
}

}  // namespace

void attend_prefill(Stream& stream, const AttentionCall& call, int tiles) {
  const LaunchShape shape{
      .grid = dim3(call.layer.query_heads.size(), tiles), .threads = kWarps * kWarp, .wants_l1 = true};
  dispatch_attention(call, [&](auto type, auto chunks) {
    stream.launch(prefill_kernel<decltype(type)::value, decltype(chunks)::value>, shape, call);
  });
}

}  // namespace lockstep::cuda
