#include "engine/api/quantised_rows.h"

#include <algorithm>
#include <cmath>

#include "engine/base/dtype.h"

namespace lockstep {
namespace {

/// A float of a sign, `exponent_bits` and `mantissa_bits`, with subnormals and without infinities.
float small_float(int bits, int exponent_bits, int mantissa_bits) {
  const int exponent = bits >> mantissa_bits & ((1 << exponent_bits) - 1);
  const int mantissa = (bits & ((1 << mantissa_bits) - 1)) + (exponent > 0 ? 1 << mantissa_bits : 0);
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const float size = std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - bias - mantissa_bits);
  return (bits >> (exponent_bits + mantissa_bits) & 1) != 0 ? -size : size;
}

}  // namespace

QuantisedRows::QuantisedRows(QuantFormat layout, int row_count, int input_count)
    : format(layout), rows(row_count), inputs(input_count), codes(static_cast<size_t>(rows) * inputs) {
  const size_t all_groups = static_cast<size_t>(rows) * groups();
  if (format.scale == GroupScale::Float) {
    scales.resize(all_groups);
    offsets.resize(format.has_offsets ? all_groups : 0);
  } else {
    scale_codes.resize(all_groups);
    minimum_codes.resize(format.has_offsets ? all_groups : 0);
  }
  if (format.scale == GroupScale::TwoLevel) {
    superblock_scales.resize(codes.size() / kSuperblock);
    superblock_minima.resize(format.has_offsets ? superblock_scales.size() : 0);
  }
  row_scales.resize(format.has_row_scales ? rows : 0);
}

void QuantisedRows::copy_row(int row, const QuantisedRows& source, int source_row) {
  const auto copy = [&](auto array) {
    const size_t width = (this->*array).size() / rows;
    std::copy_n((source.*array).data() + source_row * width, width, (this->*array).data() + row * width);
  };
  copy(&QuantisedRows::codes);
  copy(&QuantisedRows::scales);
  copy(&QuantisedRows::offsets);
  copy(&QuantisedRows::scale_codes);
  copy(&QuantisedRows::minimum_codes);
  copy(&QuantisedRows::superblock_scales);
  copy(&QuantisedRows::superblock_minima);
  copy(&QuantisedRows::row_scales);
}

QuantisedRows::Affine QuantisedRows::affine(int row, int input) const {
  if (format.scale == GroupScale::None) return {};
  const size_t group = static_cast<size_t>(row) * groups() + input / format.group;
  if (format.scale == GroupScale::Float) return {scales[group], format.has_offsets ? offsets[group] : 0};
  const int8_t code = scale_codes[group];
  if (format.scale == GroupScale::E4M3) return {value_of(Code::E4M3, code)};
  if (format.scale == GroupScale::E8M0) return {std::ldexp(1.0F, static_cast<uint8_t>(code) - 127)};

  const size_t superblock = (static_cast<size_t>(row) * inputs + input) / kSuperblock;
  const float scale = from_float16(superblock_scales[superblock]) * static_cast<float>(code);
  if (!format.has_offsets) return {scale};
  const float minimum = from_float16(superblock_minima[superblock]) * static_cast<float>(minimum_codes[group]);
  return {scale, scale * static_cast<float>(1 << (bits_of(format.code) - 1)) - minimum};
}

void QuantisedRows::dequantise(int row, std::span<float> out) const {
  for (int input = 0; input < inputs; ++input) {
    const auto [scale, offset] = affine(row, input);
    out[input] = std::fma(value_of(format.code, codes[static_cast<size_t>(row) * inputs + input]), scale, offset);
  }
}

float value_of(Code code, int8_t stored) {
  if (code == Code::Nonlinear4) return kNonlinear4Values[stored & 15];
  if (code == Code::E2M1) return small_float(stored, 2, 1);
  if (code == Code::E4M3) return small_float(stored, 4, 3);
  return stored;
}

}  // namespace lockstep
