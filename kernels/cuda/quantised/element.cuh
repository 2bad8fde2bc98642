#pragma once

#include "kernels/cuda/quantised/codes.cuh"
#include "kernels/cuda/quantised/scales.cuh"

/// Single weights of a quantised matrix, for look-ups and float32 jobs.
namespace lockstep::cuda {

__device__ inline uint32_t bits_at(const std::byte* start, Plane plane, OperandPlace place) {
  if (plane.bits == 0) return 0;
  const uint32_t word = reinterpret_cast<const uint32_t*>(start)[plane.index_of(place.lane, plane.word_of(place.pair))];
  return word >> (plane.shift_of(place.pair) + 16 * place.half) & ((1 << plane.bits) - 1);
}

__device__ inline float code_value(Code code, const std::byte* chunk, OperandPlace place) {
  const Plane low = Plane::low(code);
  const int bits = bits_at(chunk, low, place) | bits_at(chunk + low.bytes(), Plane::high(code), place) << low.bits;
  if (code == Code::E4M3) return small_float_value<4, 3>(bits);
  if (code == Code::E2M1) return small_float_value<2, 1>(bits);
  if (code != Code::Nonlinear4) return static_cast<int8_t>(bits - bias_of(code));
  const Nonlinear4Entries entries(bits);
  return static_cast<int8_t>(entries.positive - entries.negative);
}

/// Rounded to the job's type, and without the row's scale.
__device__ inline float quantised_weight(const Weight& weight, int row, int input) {
  const QuantFormat format = weight.quantisation;
  const DType type = weight.values.type;
  const ChunkLayout layout = ChunkLayout::of(format, type);
  const std::byte* tile =
      static_cast<const std::byte*>(weight.values.data) + row / kTile * kTile * weight.values.stride * size_of(type);
  const std::byte* chunk = tile + input / kQuantChunk * layout.bytes;
  const float value = code_value(format.code, chunk, OperandPlace::of(row % kTile, input % kQuantChunk));
  if (format.scale == GroupScale::None) return value + 0.0F;

  const int group = input % kQuantChunk / format.group;
  const auto number_at = [&](int part) {
    return load({const_cast<std::byte*>(chunk + part), type}, 0, ChunkLayout::index_of(row % kTile, group));
  };
  const Affine affine = format.scale == GroupScale::Float
                            ? Affine{number_at(layout.scales), format.has_offsets ? number_at(layout.offsets) : 0}
                            : decode_scale(format.code, format.scale, format.has_offsets, layout,
                                           tile + input / kSuperblock * 2 * layout.bytes, chunk, row % kTile, group);
  const auto rounded = [&](float number) {
    return type == DType::Float32 ? number : widen(narrow(number, type), type);
  };
  return rounded(__fmaf_rn(value, rounded(affine.scale), rounded(affine.offset)));
}

}  // namespace lockstep::cuda
