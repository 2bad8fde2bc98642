#include <algorithm>
#include <numeric>

#include "engine/base/hash.h"
#include "kernels/cuda/primitives/device_math.cuh"
#include "kernels/cuda/runtime/hasher.h"

namespace lockstep::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kUnitsAtOnce = 4;

struct Arguments {
  const uint4* units;
  int64_t count;
  uint64_t* sums;  ///< One for each block.
};

// A sum of terms, so the grid's size changes nothing.
__global__ void __launch_bounds__(kThreads) hash_kernel(const __grid_constant__ Arguments args) {
  wait_for_earlier_kernels();
  uint64_t sum = 0;
#pragma unroll kUnitsAtOnce
  for (int64_t index = blockIdx.x * kThreads + threadIdx.x; index < args.count; index += gridDim.x * kThreads) {
    const uint4 unit = __ldcs(args.units + index);  // Spares what the next step will find in the cache.
    const auto word = static_cast<uint32_t>(4 * index);
    sum += mix_element(word, unit.x) + mix_element(word + 1, unit.y) + mix_element(word + 2, unit.z) +
           mix_element(word + 3, unit.w);
  }
  sum = reduce_block<kThreads>(sum, Sum{});
  if (threadIdx.x == 0) args.sums[blockIdx.x] = sum;
}

}  // namespace

uint64_t Hasher::hash(const void* memory, int64_t bytes) {
  const int64_t units = bytes / int64_t{sizeof(uint4)};
  const auto blocks =
      static_cast<int>(std::min<int64_t>(ceil_div<int64_t>(units, kThreads * kUnitsAtOnce), kMostBlocks));
  stream_.launch(hash_kernel, {dim3(blocks), kThreads}, {static_cast<const uint4*>(memory), units, sums_.get()});
  stream_.synchronize();
  return std::accumulate(sums_.get(), sums_.get() + blocks, uint64_t{0});
}

}  // namespace lockstep::cuda
