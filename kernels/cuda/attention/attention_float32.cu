// Attention without tensor cores: preparing heads, filling the cache, and all of it for float32 models.

#include "kernels/cuda/attention/attention_cache.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kPerLane = kMaxHeadSize / kWarp;

/// A block for each KV head of 16 rows. If they fill a page, it is put together in shared memory, since the elements of
/// a 16-bit row are strewn all over it.
template <DType kType, typename Element>
__global__ void __launch_bounds__(kPageTokens* kWarp, 3) store_kernel(const __grid_constant__ AttentionCall call) {
  __shared__ uint4 staged[2 * kPageTokens * kMaxHeadSize * sizeof(Element) / sizeof(uint4)];
  let_next_kernel_start();
  const int first_row = blockIdx.x * kPageTokens;
  const int row = first_row + threadIdx.x / kWarp;
  const int last_row = call.step.header->live_rows - 1;
  const RowInfo info = call.step.rows[min(row, last_row)];
  const bool in_place = row <= last_row && info.position % kPageTokens == row % kPageTokens &&
                        info.first_page == call.step.rows[min(first_row, last_row)].first_page;
  Element* keys = keys_in_page<Element>(call.layer, page_of(call, info), blockIdx.y);
  const bool fills_page = __syncthreads_and(in_place) != 0;
  wait_for_earlier_kernels();
  if (row > last_row) return;

  store_token<kType>(call, row, info.position, blockIdx.y, fills_page ? reinterpret_cast<Element*>(staged) : keys);
  if (!fills_page) return;
  __syncthreads();
  const int units = 2 * kPageTokens * padded_head(call.layer) * sizeof(Element) / sizeof(uint4);
  for (int unit = threadIdx.x; unit < units; unit += blockDim.x) reinterpret_cast<uint4*>(keys)[unit] = staged[unit];
}

/// A warp for each query or key head. Lane l adds the squares of every 32nd element from l on.
__global__ void __launch_bounds__(kWarps* kWarp) head_norm_kernel(const __grid_constant__ AttentionCall call) {
  pdl_wait();
  const Attention& layer = call.layer;
  const int head = blockIdx.y * kWarps + threadIdx.x / kWarp;
  if (head >= layer.query_heads.size() + layer.kv_heads.size()) return;
  const Norm& norm = head < layer.query_heads.size() ? layer.query_norm : layer.key_norm;
  float* x = row_of<float>(call.qkv, blockIdx.x) + head * layer.head_size;
  float squares = 0;
  for (int i = threadIdx.x % kWarp; i < layer.head_size; i += kWarp) squares = fmaf(x[i], x[i], squares);
  const float scale = 1.0F / sqrtf(reduce_lanes(squares, Sum{}) / static_cast<float>(layer.head_size) + norm.epsilon);
  for (int i = threadIdx.x % kWarp; i < layer.head_size; i += kWarp)
    x[i] = x[i] * scale * row_of<float>(norm.weight, 0)[i];
}

__device__ float dot(const float* query, const float* key, int length) {
  Quad sums{};
  for (int first = 0; first < length; first += 4) {
    const Quad keys = load_quad(key, DType::Float32, first);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums.at[i] = fmaf(query[first + i], keys.at[i], sums.at[i]);
  }
  return (sums.at[0] + sums.at[1]) + (sums.at[2] + sums.at[3]);
}

/// A thread block for each token and head, in prefill and decode alike. Warp w takes every kWarps-th block of 32 keys
/// from block w on, and the warps are appended in order.
__global__ void __launch_bounds__(kWarps* kWarp, 3) float_kernel(const __grid_constant__ AttentionCall call) {
  __shared__ float query[kMaxHeadSize];
  __shared__ float warp_sums[kWarps][kMaxHeadSize];
  __shared__ float2 warp_softmax[kWarps];
  wait_for_earlier_kernels();
  const int row = blockIdx.x;
  if (row >= call.step.header->live_rows) return;
  const Attention& layer = call.layer;
  const RowInfo info = call.step.rows[row];
  const int head = blockIdx.y;
  const int kv_head = (layer.query_heads.begin + head) / layer.group_size - layer.kv_heads.begin;
  const int padded = padded_head(layer);
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  const auto key_at = [&](int position) {
    return keys_in_page<float>(layer, call.step.pages[info.first_page + position / kPageTokens], kv_head) +
           position % kPageTokens * padded;
  };

  static_assert(kWarps * kWarp == kMaxHeadSize);
  query[threadIdx.x] = rotated(call, row, info.position, head, threadIdx.x);
  __syncthreads();

  Softmax softmax;
  float sums[kPerLane] = {};
  for (int first = warp * kWarp; first <= info.position; first += kWarps * kWarp) {
    const Range visible{max(0, layer.first_visible(info.position) - first), min(kWarp, info.position + 1 - first)};
    if (visible.empty()) continue;
    const float score =
        visible.contains(lane) ? dot(query, key_at(first + lane), padded) * score_factor(layer) : -INFINITY;
    const float maximum = reduce_lanes(score, Maximum{});
    const float weight = power_of_two(score - maximum);
    const Blend blend = softmax.append({maximum, reduce_lanes(weight, Sum{})});
    float block_sums[kPerLane] = {};
#pragma unroll 4
    for (int key = visible.begin; key < visible.end; ++key) {
      const float key_weight = __shfl_sync(kAllLanes, weight, key);
      const float* value = key_at(first + key) + kPageTokens * padded;
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        if (i * kWarp + lane < padded) block_sums[i] = fmaf(key_weight, value[i * kWarp + lane], block_sums[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) sums[i] = blend(sums[i], block_sums[i]);
  }
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) warp_sums[warp][i * kWarp + lane] = sums[i];
  if (lane == 0) warp_softmax[warp] = {softmax.maximum, softmax.weight};
  __syncthreads();

  if (threadIdx.x >= layer.head_size) return;
  Softmax total;
  float sum = 0;
  for (int i = 0; i < kWarps; ++i)
    sum = total.append({warp_softmax[i].x, warp_softmax[i].y})(sum, warp_sums[i][threadIdx.x]);
  row_of<float>(call.out, row)[head * layer.head_size + threadIdx.x] = total.finish(sum);
}

}  // namespace

void normalize_heads(Stream& stream, const AttentionCall& call) {
  const int heads = call.layer.query_heads.size() + call.layer.kv_heads.size();
  stream.launch(head_norm_kernel, {dim3(call.qkv.rows, ceil_div(heads, kWarps)), kWarps * kWarp}, call);
}

void store_in_cache(Stream& stream, const AttentionCall& call) {
  const auto kernel = call.out.type == DType::Float32    ? store_kernel<DType::Float32, float>
                      : call.out.type == DType::BFloat16 ? store_kernel<DType::BFloat16, uint16_t>
                                                         : store_kernel<DType::Float16, uint16_t>;
  stream.launch(kernel, {dim3(ceil_div(call.qkv.rows, kPageTokens), call.layer.kv_heads.size()), kPageTokens * kWarp},
                call);
}

void attention_float32(Stream& stream, const AttentionCall& call) {
  stream.launch(
      float_kernel,
      {.grid = dim3(call.qkv.rows, call.layer.query_heads.size()), .threads = kWarps * kWarp, .wants_l1 = true}, call);
}

}  // namespace lockstep::cuda
