// Attention without tensor cores: preparing heads, filling the cache, and all of it for float32 models.

#include "kernels/cuda/attention/attention_fp8.cuh"
#include "kernels/cuda/attention/attention_softmax.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kWarps = 8;

/// A block for each KV head of a page run. If that fills its page, it is put together in shared memory, since the
/// elements of a 16-bit row are strewn all over it.
template <DType kType, typename Element>
__global__ void __launch_bounds__(kPageTokens* kWarp, 3) store_kernel(const __grid_constant__ AttentionCall call) {
  constexpr bool kStages = !std::is_same_v<Element, float>;
  __shared__ uint4
      staged[kStages ? 2 * kPageTokens * cached_elements<Element>(kMaxHeadSize) * sizeof(Element) / sizeof(uint4) : 1];
  let_next_kernel_start();
  if (blockIdx.x >= call.step.header->page_runs) return wait_for_earlier_kernels();
  const PageRun run = call.step.page_runs[blockIdx.x];
  const int warp = threadIdx.x / kWarp;
  const int row = run.first_row + min(warp, run.rows - 1);
  const RowInfo info = call.step.rows[row];
  Element* keys = keys_in_page<Element>(call.layer, page_of(call, info), blockIdx.y);
  const bool fills_page = kStages && run.rows == kPageTokens;
  wait_for_earlier_kernels();
  if (warp >= run.rows) return;

  store_token<kType>(call, row, info.position, blockIdx.y, fills_page ? reinterpret_cast<Element*>(staged) : keys);
  if (!fills_page) return;
  __syncthreads();
  const int units = elements_of_head<Element>(call.layer) * sizeof(Element) / sizeof(uint4);
  for (int unit = threadIdx.x; unit < units; unit += blockDim.x) reinterpret_cast<uint4*>(keys)[unit] = staged[unit];
}

template <DType kType, typename FullElement>
auto store_kernel_for(const Attention& layer) {
  return layer.fp8_cache ? store_kernel<kType, uint8_t> : store_kernel<kType, FullElement>;
}

__host__ __device__ int heads_to_prepare(const Attention& layer) {
  const int kinds = layer.normalizes_values ? 2 : layer.key_norm.weight.data != nullptr ? 1 : 0;
  return layer.query_heads.size() + kinds * layer.kv_heads.size();
}

/// A warp for each head. Lane l adds the squares of every 32nd element from l on.
template <int kPerLane>
__global__ void __launch_bounds__(kWarps* kWarp) prepare_heads_kernel(const __grid_constant__ AttentionCall call) {
  let_next_kernel_start();
  const Attention& layer = call.layer;
  const int head = blockIdx.y * kWarps + threadIdx.x / kWarp;
  if (head >= heads_to_prepare(layer) || blockIdx.x >= call.step.header->live_rows) return wait_for_earlier_kernels();
  const bool is_query = head < layer.query_heads.size();
  const bool is_value = head >= layer.query_heads.size() + layer.kv_heads.size();
  const Norm& norm = is_query ? layer.query_norm : layer.key_norm;
  const float* weights = is_value ? nullptr : row_of<float>(norm.weight, 0);
  const auto index_at = [](int i) { return i * kWarp + static_cast<int>(threadIdx.x % kWarp); };
  float gains[kPerLane];
#pragma unroll
  for (int i = 0; i < kPerLane; ++i)
    gains[i] = weights != nullptr && index_at(i) < layer.head_size ? weights[index_at(i)] : 1.0F;
  wait_for_earlier_kernels();

  float* row = row_of<float>(call.qkv, blockIdx.x) + head * layer.head_size;
  float x[kPerLane];
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) x[i] = index_at(i) < layer.head_size ? row[index_at(i)] : 0;
  float scale = 1;
  if (is_value || weights != nullptr) {
    float squares = 0;
#pragma unroll
    for (const float element : x) squares = fmaf(element, element, squares);
    scale = 1.0F / sqrtf(reduce_lanes(squares, Sum{}) / static_cast<float>(layer.head_size) + norm.epsilon);
  }
  if (is_query && layer.growth_period > 0) {
    scale *= 1.0F + layer.query_growth * logf(1 + call.step.rows[blockIdx.x].position / layer.growth_period);
  }
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    if (index_at(i) < layer.head_size) row[index_at(i)] = x[i] * scale * gains[i];
  }
}

/// One token's key or value in the cache of a float32 model.
template <typename Element>
struct CachedRow {
  const Element* elements;
  float factor = 1;

  __device__ CachedRow(const Element* keys, int padded, int token, bool of_value)
      : elements(keys + (of_value * kPageTokens + token) * padded) {
    if constexpr (kIsFp8<Element>) {
      const uint16_t* factors = reinterpret_cast<const uint16_t*>(keys + 2 * kPageTokens * padded);
      factor = widen(factors[factor_index<DType::Float32>(of_value, token)], DType::BFloat16);
    }
  }

  __device__ float at(int index) const {
    if constexpr (kIsFp8<Element>) return expand_code(elements[index], factor);
    return elements[index];
  }

  __device__ Quad quad(int first) const {
    if constexpr (kIsFp8<Element>) {
      const char4 codes = *reinterpret_cast<const char4*>(elements + first);
      return {{expand_code(codes.x, factor), expand_code(codes.y, factor), expand_code(codes.z, factor),
               expand_code(codes.w, factor)}};
    }
    return load_quad(elements, DType::Float32, first);
  }
};

template <typename Element>
__device__ float dot(const float* query, const CachedRow<Element>& key, int length) {
  Quad sums{};
  for (int first = 0; first < length; first += 4) {
    const Quad keys = key.quad(first);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums.at[i] = fmaf(query[first + i], keys.at[i], sums.at[i]);
  }
  return (sums.at[0] + sums.at[1]) + (sums.at[2] + sums.at[3]);
}

/// A thread block for each token and head, in prefill and decode alike. Warp w takes every kWarps-th block of 32 keys
/// from block w on, and the warps are appended in order.
template <typename Element, int kHeadSize>
__global__ void __launch_bounds__(kWarps* kWarp, 3) float_kernel(const __grid_constant__ AttentionCall call) {
  constexpr int kPerLane = kHeadSize / kWarp;
  __shared__ float query[kHeadSize];
  __shared__ float warp_sums[kWarps][kHeadSize];
  __shared__ float2 warp_softmax[kWarps];
  wait_for_earlier_kernels();
  const int row = blockIdx.x;
  if (row >= call.step.header->live_rows) return;
  const Attention& layer = call.layer;
  const RowInfo info = call.step.rows[row];
  const int head = blockIdx.y;
  const int kv_head = (layer.query_heads.begin + head) / layer.group_size - layer.kv_heads.begin;
  const int padded = cached_head<Element>(layer);
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  const auto cached = [&](int position, bool of_value) {
    const int page = call.step.pages[info.first_page + position / kPageTokens];
    return CachedRow<Element>(keys_in_page<Element>(layer, page, kv_head), padded, position % kPageTokens, of_value);
  };

  for (int i = threadIdx.x; i < kHeadSize; i += blockDim.x) query[i] = rotated(call, row, info.position, head, i);
  __syncthreads();

  Softmax softmax;
  float sums[kPerLane] = {};
  for (int first = warp * kWarp; first <= info.position; first += kWarps * kWarp) {
    const Range visible{max(0, layer.first_visible(info.position) - first), min(kWarp, info.position + 1 - first)};
    if (visible.empty()) continue;
    const float score =
        visible.contains(lane) ? dot(query, cached(first + lane, false), padded) * score_factor(layer) : -INFINITY;
    const float maximum = reduce_lanes(score, Maximum{});
    const float weight = power_of_two(score - maximum);
    const Blend blend = softmax.append({maximum, reduce_lanes(weight, Sum{})});
    float block_sums[kPerLane] = {};
#pragma unroll 4
    for (int key = visible.begin; key < visible.end; ++key) {
      const float key_weight = __shfl_sync(kAllLanes, weight, key);
      const CachedRow<Element> value = cached(first + key, true);
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        if (i * kWarp + lane < padded) block_sums[i] = fmaf(key_weight, value.at(i * kWarp + lane), block_sums[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) sums[i] = blend(sums[i], block_sums[i]);
  }
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) warp_sums[warp][i * kWarp + lane] = sums[i];
  if (lane == 0) warp_softmax[warp] = {softmax.shift, softmax.weight};
  __syncthreads();

  for (int dimension = threadIdx.x; dimension < layer.head_size; dimension += blockDim.x) {
    Softmax total = Softmax::start(layer, head);
    float sum = 0;
    for (int i = 0; i < kWarps; ++i)
      sum = total.append({warp_softmax[i].x, warp_softmax[i].y})(sum, warp_sums[i][dimension]);
    row_of<float>(call.out, row)[head * layer.head_size + dimension] = total.finish(sum);
  }
}

template <int kHeadSize>
auto float_kernel_for(const Attention& layer) {
  return layer.fp8_cache ? float_kernel<uint8_t, kHeadSize> : float_kernel<float, kHeadSize>;
}

}  // namespace

void prepare_heads(Stream& stream, const AttentionCall& call) {
  const Attention& layer = call.layer;
  const int heads = heads_to_prepare(layer);
  if (heads == layer.query_heads.size() && !layer.query_norm.weight && layer.growth_period == 0) return;
  const int size = call.layer.head_size;
  const auto kernel = size <= 4 * kWarp   ? prepare_heads_kernel<4>
                      : size <= 8 * kWarp ? prepare_heads_kernel<8>
                                          : prepare_heads_kernel<kMaxHeadSize / kWarp>;
  stream.launch(kernel, {dim3(call.qkv.rows, ceil_div(heads, kWarps)), kWarps * kWarp}, call);
}

void store_in_cache(Stream& stream, const AttentionCall& call, int slots) {
  const auto kernel = call.out.type == DType::Float32    ? store_kernel_for<DType::Float32, float>(call.layer)
                      : call.out.type == DType::BFloat16 ? store_kernel_for<DType::BFloat16, uint16_t>(call.layer)
                                                         : store_kernel_for<DType::Float16, uint16_t>(call.layer);
  stream.launch(kernel, {dim3(slots, call.layer.kv_heads.size()), kPageTokens * kWarp}, call);
}

void attention_float32(Stream& stream, const AttentionCall& call) {
  stream.launch(
      call.layer.head_size > kMaxNarrowHeadSize ? float_kernel_for<kMaxHeadSize>(call.layer)
                                                : float_kernel_for<kMaxNarrowHeadSize>(call.layer),
      {.grid = dim3(call.qkv.rows, call.layer.query_heads.size()), .threads = kWarps * kWarp, .wants_l1 = true}, call);
}

}  // namespace lockstep::cuda
