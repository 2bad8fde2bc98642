// Choosing each token's experts, listing each expert's tokens, and adding up the experts' results.

#include <algorithm>
#include <bit>
#include <climits>

#include "kernels/cuda/moe/experts.h"
#include "kernels/cuda/primitives/device_math.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kRouteWarps = 16;
constexpr int kCombineThreads = 128;

struct RouteArguments {
  StepView step;
  MatrixView logits;
  Routing routing;
  Routes routes;
  int tile_rows;
};

/// Lane c gets the expert with the c-th best score. Lane l starts with every 32nd expert from l on.
template <int kPerLane>
__device__ int choose_expert(const float* logits, const Routing& routing) {
  const int lane = threadIdx.x % kWarp;
  uint32_t keys[kPerLane];
#pragma unroll
  for (int i = 0; i < kPerLane; ++i) {
    const int expert = min(i * kWarp + lane, routing.routed - 1);
    float score = routing.uses_sigmoid() ? sigmoid(logits[expert]) : logits[expert];
    if (routing.choice_bias.data != nullptr) score += row_of<float>(routing.choice_bias, 0)[expert];
    keys[i] = i * kWarp + lane < routing.routed ? routing_key(score) : 0;
  }
  int own = routing.routed;
  for (int choice = 0; choice < routing.chosen; ++choice) {
    uint32_t key = 0;
    int place = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (keys[i] > key) key = keys[i], place = i;
    }
    const uint32_t best = __reduce_max_sync(kAllLanes, key);
    const int expert = __reduce_min_sync(kAllLanes, key == best ? place * kWarp + lane : INT_MAX);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (i * kWarp + lane == expert) keys[i] = 0;
    }
    if (lane == choice) own = expert;
  }
  return own;
}

/// The weight of each lane's expert. A butterfly adds the lanes.
__device__ float weigh_expert(const float* logits, const Routing& routing, int expert) {
  const int lane = threadIdx.x % kWarp;
  const bool is_routed = lane < routing.chosen;
  const float logit = is_routed || routing.shared == SharedExpert::Gated ? logits[expert] : 0;
  const float highest = __shfl_sync(kAllLanes, logit, 0);
  const float score = routing.uses_sigmoid() ? sigmoid(logit) : exponential(logit - highest);
  float total = is_routed ? score : 0;
  if (routing.rule == RoutingRule::SoftmaxOfAll) {
    total = 0;
    for (int other = lane; other < routing.routed; other += kWarp) total += exponential(logits[other] - highest);
  }
  const float weight = routing.weight(score, reduce_lanes(total, Sum{}));
  if (!is_routed) return routing.shared == SharedExpert::Gated ? sigmoid(logit) : 1;
  return routing.expert_scales.data != nullptr ? weight * row_of<float>(routing.expert_scales, 0)[expert] : weight;
}

/// Cuts each list into equal tiles, in whole operands, and sets its count back to zero.
__device__ void list_tiles(const RouteArguments& args, volatile int* counts, int& tile_count) {
  for (int expert = threadIdx.x; expert < args.routing.experts(); expert += blockDim.x) {
    const int count = counts[expert];
    if (count == 0) continue;
    counts[expert] = 0;
    const int each = round_up(ceil_div(count, ceil_div(count, args.tile_rows)), Tiling::kFewRows);
    ExpertTile* tile = args.routes.tiles + atomicAdd(&tile_count, ceil_div(count, each));
    for (int first = 0; first < count; first += each) {
      *tile++ = {expert, expert * args.routing.max_rows + first, min(each, count - first)};
    }
  }
  __syncthreads();
  if (threadIdx.x == 0) *args.routes.tile_count = tile_count;
}

/// A warp for each row. The block that ends last lists the tiles, and one that is alone counts in shared memory.
template <int kPerLane>
__global__ void __launch_bounds__(kRouteWarps* kWarp) route_kernel(const __grid_constant__ RouteArguments args) {
  __shared__ int own_counts[kMaxExperts + 1];
  __shared__ int tile_count;
  const auto& [step, logits, routing, routes, tile_rows] = args;
  let_next_kernel_start();
  for (int expert = threadIdx.x; expert < routing.experts(); expert += blockDim.x) own_counts[expert] = 0;
  if (threadIdx.x == 0) tile_count = 0;
  const int row = blockIdx.x * kRouteWarps + threadIdx.x / kWarp;
  const bool is_live = row < min(step.header->live_rows, logits.rows);
  int* counts = gridDim.x == 1 ? own_counts : routes.counts;
  __syncthreads();
  wait_for_earlier_kernels();

  if (is_live) {
    const int expert = choose_expert<kPerLane>(row_of<float>(logits, row), routing);
    const float weight = weigh_expert(row_of<float>(logits, row), routing, expert);
    if (const int choice = threadIdx.x % kWarp; choice < routing.choices()) {
      const int pair = row * routing.choices() + choice;
      routes.weights[pair] = weight;
      routes.lists[expert * routing.max_rows + atomicAdd(counts + expert, 1)] = pair;
    }
  }
  __syncthreads();
  if (gridDim.x > 1 && __syncthreads_or(threadIdx.x == 0 && arrive_last(routes.arrivals, gridDim.x)) == 0) return;
  list_tiles(args, counts, tile_count);
}

struct CombineArguments {
  StepView step;
  MatrixView out;
  MatrixView pairs;
  const float* weights;
  int choices;
};

/// Bits are those of four results. Their loads are all on their way before the first is widened.
template <typename Bits>
__global__ void __launch_bounds__(kCombineThreads) combine_kernel(const __grid_constant__ CombineArguments args) {
  let_next_kernel_start();
  const int row = blockIdx.x;
  const int quad = blockIdx.y * kCombineThreads + threadIdx.x;
  const bool is_live = row < args.step.header->live_rows && 4 * quad < args.out.columns;
  wait_for_earlier_kernels();
  if (!is_live) return;

  constexpr int kAtOnce = 10;
  const int64_t row_quads = args.pairs.stride / 4;
  const int end = (row + 1) * args.choices;
  Quad sums{};
  for (int first = row * args.choices; first < end; first += kAtOnce) {
    Bits results[kAtOnce];
    float weights[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int pair = min(first + i, end - 1);
      results[i] = static_cast<const Bits*>(args.pairs.data)[pair * row_quads + quad];
      weights[i] = args.weights[pair];
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const Quad result = widen_quad(results[i], args.pairs.type);
#pragma unroll
      for (int j = 0; j < 4; ++j)
        sums.at[j] = first + i < end ? fmaf(weights[i], result.at[j], sums.at[j]) : sums.at[j];
    }
  }
  store_quad(args.out, row, 4 * quad, sums);
}

}  // namespace

Routes Routes::of(const Routing& routing) {
  const int pairs = routing.max_rows * routing.choices();
  int* header = static_cast<int*>(routing.memory);
  auto* tiles = static_cast<ExpertTile*>(routing.memory) + 1;
  int* counts = reinterpret_cast<int*>(tiles + routing.experts() + pairs / Tiling::kFewRows);
  int* weights = counts + routing.experts();
  return {header, header + 1, tiles, counts, reinterpret_cast<float*>(weights), weights + pairs};
}

Tiling Tiling::of(const Stream& stream, const Routing& routing, int rows) {
  constexpr size_t kSharedBytesForManyRows = 160 * 1024;
  const int most_rows = stream.shared_bytes_per_multiprocessor() >= kSharedBytesForManyRows ? kManyRows : kManyRows / 2;
  // Twice the mean, so that few experts need a second tile.
  const auto wanted = static_cast<unsigned>(std::min(rows, ceil_div(2 * rows * routing.chosen, routing.routed)));
  const int tile_rows = std::clamp(static_cast<int>(std::bit_ceil(wanted)), kFewRows, most_rows);
  const int pairs = rows * routing.choices();
  return {tile_rows, std::min(pairs, routing.experts() + pairs / tile_rows)};
}

void route(Stream& stream, const StepView& step, MatrixView logits, const Routing& routing) {
  static_assert(kMaxChoices <= kWarp);
  const auto kernel = routing.routed <= 4 * kWarp   ? route_kernel<4>
                      : routing.routed <= 8 * kWarp ? route_kernel<8>
                                                    : route_kernel<kMaxExperts / kWarp>;
  stream.launch(kernel, {dim3(ceil_div(logits.rows, kRouteWarps)), kRouteWarps * kWarp},
                {step, logits, routing, Routes::of(routing), Tiling::of(stream, routing, logits.rows).tile_rows});
}

void combine_experts(Stream& stream, const StepView& step, MatrixView out, MatrixView pairs, const Routing& routing) {
  stream.launch(pairs.type == DType::Float32 ? combine_kernel<Quad> : combine_kernel<uint2>,
                {dim3(out.rows, ceil_div(out.columns, 4 * kCombineThreads)), kCombineThreads},
                {step, out, pairs, Routes::of(routing).weights, routing.choices()});
}

}  // namespace lockstep::cuda
