#pragma once

#include "kernels/cuda/attention/attention_block.cuh"

/// How a warp that attends for a single token gets a block's keys and values. BlockAttention reaches the chunks in
/// order.
namespace lockstep::cuda {

/// For few sequences, which are bound by latency: as many chunks at a time as the registers hold.
template <int kChunks, int kHeld = (kChunks < 8 ? kChunks : 8)>
struct HeldChunks {
  using Element = uint16_t;
  static constexpr int kBlocksPerMultiprocessor = 2;
  static constexpr int kSharedBytes = 0;

  BlockPages pages;
  uint4 units[kBlockPages][kHeld];

  __device__ static void prefetch(const BlockPages& pages) {
    const int lane = threadIdx.x % kWarp;
#pragma unroll
    for (const uint4* keys : pages.keys) {
      for (int unit = 4 * lane; unit < 2 * pages.units * kWarp; unit += 4 * kWarp) prefetch_to_l2(keys - lane + unit);
    }
  }

  /// `first` counts the chunks of keys, and then those of values.
  __device__ void fetch(int first) {
    if (first % kHeld != 0) return;
#pragma unroll
    for (int i = 0; i < kBlockPages * kHeld; ++i) {
      const int index = first + i / kBlockPages;
      uint4& unit = units[i % kBlockPages][i / kBlockPages];
      unit = {};
      if (index % kChunks >= pages.units) continue;
      asm volatile("ld.global.cg.v4.u32 {%0,%1,%2,%3}, [%4];"
                   : "=r"(unit.x), "=r"(unit.y), "=r"(unit.z), "=r"(unit.w)
                   : "l"(pages.keys[i % kBlockPages] + (index / kChunks * pages.units + index % kChunks) * kWarp)
                   : "memory");
    }
    __syncwarp();
  }

  __device__ void reach_keys(int chunk) { fetch(chunk); }
  __device__ void reach_values(int chunk) { fetch(kChunks + chunk); }
  __device__ uint4 key_chunk(int page, int chunk) const { return units[page][chunk % kHeld]; }
  __device__ uint4 value_chunk(int page, int chunk) const { return units[page][(kChunks + chunk) % kHeld]; }
};

/// For many sequences, which are bound by bandwidth: more warps, each with a few chunks always on their way into a ring
/// at the start of shared memory. A lane reads only what it copied itself.
template <int kChunks>
struct StagedChunks {
  using Element = uint16_t;
  static constexpr int kBlocksPerMultiprocessor = 4;
  static constexpr int kDepth = 5;
  using Ring = uint4[kDepth][kBlockPages][kKvSplitBlocks * kWarp];
  static constexpr int kSharedBytes = sizeof(Ring);

  BlockPages pages;
  uint64_t policy = read_once_policy();
  uint32_t first_unit = as_varying(shared_address(&unit(0, 0)));

  /// Only as much as memory brings while the kernel starts: all of it would not fit L2.
  __device__ static void prefetch(const BlockPages& pages) {
    constexpr int kPrefetchedChunks = 3;
    if (threadIdx.x % kWarp != 0) return;
#pragma unroll
    for (const uint4* keys : pages.keys)
      prefetch_run_to_l2(keys, min(kPrefetchedChunks, pages.units) * kWarp * sizeof(uint4));
  }

  __device__ static uint4& unit(int index, int page) {
    extern __shared__ uint4 shared_units[];
    return (*reinterpret_cast<Ring*>(shared_units))[index % kDepth][page][threadIdx.x];
  }

  __device__ void start_copy(int index) const {
    if (index < 2 * kChunks && index % kChunks < pages.units) {
#pragma unroll
      for (int page = 0; page < kBlockPages; ++page) {
        copy_unit_with(first_unit + (index % kDepth * kBlockPages + page) * sizeof(Ring) / (kDepth * kBlockPages),
                       pages.keys[page] + (index / kChunks * pages.units + index % kChunks) * kWarp, policy);
      }
    }
    close_copy_group();
  }

  __device__ void reach_keys(int index) const {
#pragma unroll
    for (int ahead = index == 0 ? 0 : kDepth - 1; ahead < kDepth; ++ahead) start_copy(index + ahead);
    wait_for_copies<kDepth - 1>();
  }
  __device__ void reach_values(int chunk) const { reach_keys(kChunks + chunk); }
  __device__ uint4 key_chunk(int page, int chunk) const { return chunk < pages.units ? unit(chunk, page) : uint4{}; }
  __device__ uint4 value_chunk(int page, int chunk) const {
    return chunk < pages.units ? unit(kChunks + chunk, page) : uint4{};
  }
};

/// For the 8-bit cache. `Pairs` is one of the above for half as many chunks, and brings two as if they were one.
template <DType kType, typename Pairs>
struct Fp8Chunks {
  using Element = uint8_t;
  static constexpr int kBlocksPerMultiprocessor = Pairs::kBlocksPerMultiprocessor;
  static constexpr int kSharedBytes = Pairs::kSharedBytes;

  Pairs pairs;
  PageFactors<kType> factors[kBlockPages];
  uint4 units[kBlockPages];

  __device__ explicit Fp8Chunks(const BlockPages& pages) : pairs{pages} {
#pragma unroll
    for (int page = 0; page < kBlockPages; ++page) factors[page].load(pages.keys[page], pages.units);
  }

  __device__ static void prefetch(const BlockPages& pages) {
    Pairs::prefetch(pages);
    if (threadIdx.x % kWarp != 0) return;
#pragma unroll
    for (const uint4* keys : pages.keys) prefetch_to_l2(factors_in_page(keys, pages.units));
  }

  __device__ void reach_keys(int chunk) {
    if (chunk % 2 != 0) return;
    pairs.reach_keys(chunk / 2);
#pragma unroll
    for (int page = 0; page < kBlockPages; ++page) units[page] = pairs.key_chunk(page, chunk / 2);
  }

  __device__ void reach_values(int chunk) {
    if (chunk % 2 != 0) return;
    pairs.reach_values(chunk / 2);
#pragma unroll
    for (int page = 0; page < kBlockPages; ++page) units[page] = pairs.value_chunk(page, chunk / 2);
  }

  __device__ uint4 key_chunk(int page, int chunk) const { return factors[page].key_chunk(units[page], chunk); }
  __device__ uint4 value_chunk(int page, int chunk) const { return factors[page].value_chunk(units[page], chunk); }
};

}  // namespace lockstep::cuda
