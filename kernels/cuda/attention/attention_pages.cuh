#pragma once

#include "kernels/cuda/attention/attention_fp8.cuh"
#include "kernels/cuda/primitives/tensor_core.cuh"

/// How a warp finds its operands B in the pages of a 16-bit model. Element is uint16_t, or uint8_t for the 8-bit cache.
namespace lockstep::cuda {

/// One KV head in the pages of a sequence.
template <typename Element>
class HeadPages {
 public:
  __device__ HeadPages(const AttentionCall& call, int first_page, int kv_head, int last_position)
      : table_(call.step.pages + first_page),
        last_(last_position / kPageTokens),
        in_first_(reinterpret_cast<const std::byte*>(keys_in_page<Element>(call.layer, 0, kv_head))),
        page_bytes_(call.layer.kv_heads.size() * elements_of_head<Element>(call.layer) * sizeof(Element)) {}

  /// The head's start in the page that holds `key`. Pages past the last position do not exist; the last one stands in
  /// for them, and is masked.
  __device__ const uint4* locate(unsigned key) const {
    const unsigned page = table_[min(key / kPageTokens, last_)];
    return reinterpret_cast<const uint4*>(in_first_ + uint64_t{page} * page_bytes_);
  }

 private:
  const int32_t* table_;
  unsigned last_;
  const std::byte* in_first_;
  unsigned page_bytes_;
};

/// The chunks that one unit holds a lane's part of.
template <typename Element>
inline constexpr int kUnitChunks = sizeof(uint16_t) / sizeof(Element);

/// A lane's units in a page's keys, and again in its values.
template <typename Element>
__device__ int units_in_page(const Attention& layer) {
  return ceil_div(layer.head_size, kUnitChunks<Element> * kTile);
}

/// So many lanes' units of keys are neighbours in a page.
template <typename Element>
inline constexpr int kKeyRunLanes = kIsFp8<Element> ? kWarp : kWarp / 2;

/// Where a `lane`'s unit lies from the start of a head in a page, which has so many `units`. In 16 bits, the lanes'
/// units of a chunk are the rows of its four matrices, in the order of load_a().
template <typename Element>
__device__ int key_unit(int index, int units, unsigned lane = threadIdx.x % kWarp) {
  constexpr int kRun = kKeyRunLanes<Element>;
  return (lane / kRun * units + index) * kRun + lane % kRun;
}

__device__ inline int value_unit(int index, int units, unsigned lane = threadIdx.x % kWarp) {
  return (units + index) * kWarp + lane;
}

/// The lane's part of the units that its warp has copied to shared memory, given the place of its own.
template <typename Element>
__device__ uint4 read_units(const uint4& own) {
  return kIsFp8<Element> ? own : load_a(shared_address(&own));
}

/// For a lane's registers of a page's values. Unwritten ones are zeroed, since a weight of zero would not silence a
/// NaN.
__device__ inline uint2 value_mask(int first_key, int last_position) {
  const int own_key = first_key + threadIdx.x % 4 * 2;
  const auto mask = [&](int key) { return __funnelshift_rc(~0U, 0, max(16 * (key + 1 - last_position), 0)); };
  return {mask(own_key), mask(own_key + 8)};
}

__device__ inline uint4 masked(const uint4& values, uint2 mask) {
  return {values.x & mask.x, values.y & mask.y, values.z & mask.x, values.w & mask.y};
}

}  // namespace lockstep::cuda
