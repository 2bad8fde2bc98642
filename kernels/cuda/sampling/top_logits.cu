// Finds the largest logits of a row, so that only those leave the device.
//
// Thread t of a row's block owns the tokens t, t + kTopThreads and so on, and knows the best of them. Each round takes
// the best of the block, and all threads then help its owner to find the next.

#include "kernels/cuda/primitives/device_math.cuh"
#include "kernels/cuda/sampling/sampler.h"

namespace lockstep::cuda {
namespace {

constexpr int kTopThreads = 1024;

/// Rises with the logit and, among equals, falls with the token. No finite logit has 0.
using RankKey = unsigned long long;

__device__ RankKey rank_key(float logit, int token) {
  const uint32_t bits = __float_as_uint(logit + 0.0F);  // The sum makes -0 equal to 0.
  return RankKey{bits >> 31 != 0 ? ~bits : bits | 0x80000000} << 32 | ~static_cast<uint32_t>(token);
}

struct LargerKey {
  __device__ RankKey operator()(RankKey a, RankKey b) const { return max(a, b); }
};

/// The largest key below `ceiling`, among the tokens `first`, `first + stride` and so on.
__device__ RankKey best_below(RankKey ceiling, const float* logits, int columns, int first, int stride) {
  RankKey best = 0;
#pragma unroll 8
  for (int token = first; token < columns; token += stride) {
    const RankKey key = rank_key(logits[token], token);
    if (key < ceiling) best = max(best, key);
  }
  return best;
}

__global__ void __launch_bounds__(kTopThreads) top_logits_kernel(const __grid_constant__ TopLogitsWork args) {
  const float* logits = row_of<float>(args.logits, args.rows[blockIdx.x]);
  const int columns = args.logits.columns;
  const int thread = static_cast<int>(threadIdx.x);
  wait_for_earlier_kernels();
  RankKey own = best_below(~RankKey{0}, logits, columns, thread, kTopThreads);
  for (int place = 0; place < args.count; ++place) {
    const RankKey best = reduce_block<kTopThreads>(own, LargerKey{});
    const auto token = static_cast<int>(~static_cast<uint32_t>(best));
    const int owner = token % kTopThreads;
    const RankKey next = reduce_block<kTopThreads>(
        best_below(best, logits, columns, owner + thread * kTopThreads, kTopThreads * kTopThreads), LargerKey{});
    if (thread != owner) continue;
    own = next;
    args.top[blockIdx.x * args.count + place] = {token, logits[token]};
  }
}

}  // namespace

void run_top_logits(Stream& stream, const TopLogitsWork& work) {
  stream.launch(top_logits_kernel, {.grid = dim3(work.row_count), .threads = kTopThreads, .wants_l1 = true}, work);
}

}  // namespace lockstep::cuda
