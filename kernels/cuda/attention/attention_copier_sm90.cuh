#pragma once

#include "kernels/cuda/attention/attention_stages_sm90.cuh"

namespace lockstep::cuda {

/// A group of four warps that fills a StageRing from the cache. Warp w brings page w of each block: by TMA as it is, or
/// from an 8-bit cache as codes, which it then expands.
template <DType kType, typename Element, int kChunks>
class PageCopier {
 public:
  __device__ PageCopier(const AttentionCall& call, const KeyBlocks& keys, StageRing<kChunks>& shared)
      : keys_(keys),
        shared_(shared),
        pages_(call, keys.first_page, keys.kv_head, keys.last_position),
        key_units_(units_in_page<Element>(call.layer)) {}

  /// The ring may be read after meet_block(). The copiers go there once the first block is under way, since more would
  /// take bandwidth from the queries, which are needed sooner.
  __device__ void run(int reading_warps) const {
    start_barriers(reading_warps);
    const uint4* source = locate(keys_.blocks.begin);
    if (key_units_ < kKeyUnits) clear_padding();
    wait_for_earlier_kernels();
    if constexpr (kIsFp8<Element>) {
      expand_blocks(source);
    } else {
      copy_blocks(source);
    }
  }

 private:
  static constexpr int kStages = StageRing<kChunks>::kStages;
  static_assert(kStages <= kBlockPages, "Each warp starts the barriers of one stage.");
  static constexpr int kKeyUnits = kChunks / kUnitChunks<Element>;
  static constexpr int kValueUnits = kStagedValueChunks<kChunks> / kUnitChunks<Element>;
  static constexpr int kWarpUnitBytes = kWarp * sizeof(uint4);

  __device__ int first_value_unit() const { return kValueUnits < kKeyUnits ? blockIdx.z * kValueUnits : 0; }
  __device__ int value_units() const { return min(kValueUnits, key_units_ - first_value_unit()); }
  __device__ int first_key(int block) const { return block * kBlockTokens + page_ * kPageTokens; }

  __device__ const uint4* locate(int block) const { return pages_.locate(first_key(block)); }

  __device__ uint4* keys_in(int slot) const { return shared_.stages[slot].keys[page_]; }
  __device__ uint4* values_in(int slot) const { return shared_.stages[slot].values[page_]; }
  __device__ uint4* factors_in(int slot) const { return shared_.stages[slot].factors[page_]; }

  /// The lane's row of a chunk's matrices.
  __device__ uint4* key_row(int slot, int chunk) const { return keys_in(slot) + key_unit<uint16_t>(chunk, kChunks); }
  __device__ uint4* value_row(int slot, int chunk) const { return values_in(slot) + value_unit(chunk, 0); }

  __device__ void start_barriers(int reading_warps) const {
    if (const int slot = page_; slot < kStages && is_elected()) {
      shared_.place(slot, {}).filled().start(kBlockPages);
      shared_.place(slot, {}).emptied().start(reading_warps);
      shared_.landing(slot, {}).filled().start(kBlockPages);
      fence_proxy_async();
    }
    synchronize_own_group();
  }

  __device__ void clear_padding() const {
#pragma unroll 1
    for (int chunk = key_units_ * kUnitChunks<Element>; chunk < kChunks; ++chunk) {
      for (int slot = 0; slot < kStages; ++slot) *key_row(slot, chunk) = {};
    }
    fence_proxy_async();
    __syncwarp();
  }

  __device__ void copy(uint4* target, const uint4* source, int bytes, CopyBarrier barrier) const {
    copy_run(shared_address(target), source, bytes, barrier, policy_);
  }

  __device__ const uint4* values_of(const uint4* page) const {
    return page + value_unit(first_value_unit(), key_units_, 0);
  }

  __device__ void copy_full_page(const BarrierRing& ring, const uint4* source) const {
    const int key_bytes = key_units_ * kWarpUnitBytes;
    const int value_bytes = value_units() * kWarpUnitBytes;
    ring.filled().arrive_expecting(key_bytes + value_bytes);
    if (key_units_ == kChunks) {
      copy(keys_in(ring.slot), source, key_bytes, ring.filled());
    } else {  // Padding follows each eight keys.
      copy(keys_in(ring.slot), source, key_bytes / 2, ring.filled());
      copy(keys_in(ring.slot) + kChunks * kWarp / 2, source + key_units_ * kWarp / 2, key_bytes / 2, ring.filled());
    }
    copy(values_in(ring.slot), values_of(source), value_bytes, ring.filled());
  }

  /// Values after the first `tokens` are zeroed, since a weight of zero would not silence a NaN.
  __device__ void copy_partial_page(const BarrierRing& ring, const uint4* source, int tokens) const {
    const int lane = threadIdx.x % kWarp;
    const int row_bytes = min(max(tokens - lane / 8 % 2 * 8, 0), 8) * sizeof(uint16_t);
#pragma unroll 1
    for (int chunk = 0; chunk < key_units_; ++chunk) {
      copy_unit(shared_address(key_row(ring.slot, chunk)), source + key_unit<Element>(chunk, key_units_));
      if (chunk >= value_units()) continue;
      copy_part_of_unit(shared_address(value_row(ring.slot, chunk)), values_of(source) + chunk * kWarp + lane,
                        row_bytes);
    }
    close_copy_group();
    wait_for_copies<0>();
    fence_proxy_async();
    ring.filled().arrive_as_warp();
  }

  __device__ BarrierRing await_room(int block) const {
    const BarrierRing place = shared_.place(block, keys_.blocks);
    place.emptied().wait(place.parity ^ 1);
    return place;
  }

  __device__ void copy_blocks(const uint4* source) const {
#pragma unroll 1
    for (int block = keys_.blocks.begin; block < keys_.blocks.end; ++block) {
      const BarrierRing place = await_room(block);
      if (const int tokens = keys_.last_position + 1 - first_key(block); tokens < kPageTokens) {
        copy_partial_page(place, source, tokens);
      } else if (is_elected()) {
        copy_full_page(place, source);
      }
      source = locate(block + 1);
      if (block == keys_.blocks.begin) meet_block();
    }
  }

  /// Codes land in the second half of the room for what they become. Expanded in order, they overwrite none that is
  /// still unread.
  __device__ uint4* key_codes(int slot) const { return keys_in(slot) + kKeyUnits * kWarp; }
  __device__ uint4* value_codes(int slot) const { return values_in(slot) + kValueUnits * kWarp; }

  __device__ void copy_codes(int slot, const uint4* source, CopyBarrier landed) const {
    constexpr int kFactorBytes = kFactorUnits * sizeof(uint4);
    landed.arrive_expecting((key_units_ + value_units()) * kWarpUnitBytes + kFactorBytes);
    copy(key_codes(slot), source, key_units_ * kWarpUnitBytes, landed);
    copy(value_codes(slot), values_of(source), value_units() * kWarpUnitBytes, landed);
    copy(factors_in(slot), factors_in_page(source, key_units_), kFactorBytes, landed);
  }

  /// Calls expand(unit, chunk) for both chunks of each of the lane's `count` units, while the next unit is being read.
  template <int kMost, typename Expand>
  __device__ static void for_each_chunk(const uint4* codes, int count, Expand expand) {
    uint4 next = codes[threadIdx.x % kWarp];
#pragma unroll
    for (int index = 0; index < kMost; ++index) {
      if (index >= count) break;
      const uint4 unit = next;
      if (index + 1 < kMost) next = codes[(index + 1) * kWarp + threadIdx.x % kWarp];
      __syncwarp();
      expand(unit, 2 * index);
      expand(unit, 2 * index + 1);
    }
  }

  __device__ void expand_page(int slot, int block) const {
    const auto of_keys = PageFactors<kType>::from_shared(factors_in(slot));
    for_each_chunk<kKeyUnits>(key_codes(slot), key_units_, [&](const uint4& unit, int chunk) {
      store_matrices(shared_address(key_row(slot, chunk)), of_keys.key_chunk(unit, chunk));
    });
    const uint2 mask = value_mask(first_key(block), keys_.last_position);
    const auto of_values = PageFactors<kType>::from_shared(factors_in(slot)).masked(mask);
    for_each_chunk<kValueUnits>(value_codes(slot), value_units(), [&](const uint4& unit, int chunk) {
      store_matrices(shared_address(value_row(slot, chunk)), of_values.value_chunk(unit, chunk));
    });
  }

  __device__ void expand_blocks(const uint4* source) const {
    // Two stages are being read. A copy that waited for one of those would hold up the next block's expansion.
    constexpr int kAhead = kStages - 2;
    const Range blocks = keys_.blocks;
    for (int block = blocks.begin - kAhead; block < blocks.end; ++block) {
      if (block >= blocks.begin) {
        const BarrierRing landing = shared_.landing(block, blocks);
        landing.filled().wait(landing.parity);
        expand_page(landing.slot, block);
        fence_proxy_async();
        shared_.place(block, blocks).filled().arrive_as_warp();
      }
      if (block + kAhead >= blocks.end) continue;
      const BarrierRing ahead = await_room(block + kAhead);
      if (is_elected()) copy_codes(ahead.slot, source, shared_.landing(block + kAhead, blocks).filled());
      source = locate(block + kAhead + 1);
      if (block + kAhead == blocks.begin) meet_block();
    }
  }

  const KeyBlocks& keys_;
  StageRing<kChunks>& shared_;
  HeadPages<Element> pages_;
  int key_units_;
  uint64_t policy_ = ordinary_policy();
  int page_ = uniform_warp() % kBlockPages;
};

}  // namespace lockstep::cuda
