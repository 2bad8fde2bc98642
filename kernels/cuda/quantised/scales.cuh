#pragma once

#include "kernels/cuda/primitives/device_math.cuh"
#include "kernels/cuda/quantised/packing.h"

namespace lockstep::cuda {

/// E4M3 or E2M1, by way of the float16 that has the same bits.
template <int kExponentBits, int kMantissaBits>
__device__ float small_float_value(int bits) {
  constexpr int kSizeBits = kExponentBits + kMantissaBits;
  const int half = (bits << (15 - kSizeBits) & 0x8000) | (bits & ((1 << kSizeBits) - 1)) << (10 - kMantissaBits);
  return widen(half, DType::Float16) * (1 << (16 - (1 << (kExponentBits - 1))));
}

struct Affine {
  float scale = 1;
  float offset = 0;
};

/// The scale and offset of a group whose scale is stored as a byte. `chunk` is the first or the second of those that
/// start at `superblock`.
__device__ inline Affine decode_scale(Code code, GroupScale kind, bool has_offsets, const ChunkLayout& layout,
                                      const std::byte* superblock, const std::byte* chunk, int row, int group) {
  const auto byte_at = [&](int part) {
    return reinterpret_cast<const int8_t*>(chunk + part)[ChunkLayout::index_of(row, group)];
  };
  const int stored = byte_at(layout.scales);
  if (kind == GroupScale::E8M0) return {__uint_as_float(max((stored & 0xFF) << 23, 1 << 22))};
  if (kind == GroupScale::E4M3) return {small_float_value<4, 3>(stored)};

  const auto factor_in = [&](const std::byte* holder) {
    return widen(reinterpret_cast<const uint16_t*>(holder + layout.superblock)[ChunkLayout::index_of(row)],
                 DType::Float16);
  };
  const float scale = factor_in(superblock) * static_cast<float>(stored);
  if (!has_offsets) return {scale};
  const float minimum = factor_in(superblock + layout.bytes) * static_cast<float>(byte_at(layout.offsets));
  return {scale, __fmaf_rn(scale, static_cast<float>(bias_of(code)), -minimum)};
}

}  // namespace lockstep::cuda
