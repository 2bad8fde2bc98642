#include "engine/diagnosis/selftest/quantised_values.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include <fmt/core.h>

#include "engine/base/e4m3.h"
#include "engine/base/hash.h"
#include "engine/inference/backend/random_weight.h"

namespace lockstep::selftest {
namespace {

float largest_value(Code code) {
  if (code == Code::E4M3) return kLargestE4M3;
  if (code == Code::E2M1) return 6;
  return code == Code::Nonlinear4 ? 127 : static_cast<float>(1 << (bits_of(code) - 1));
}

/// Eight codes from each hash, since full-size layers have many.
void fill_codes(std::vector<int8_t>& codes, Code code, uint64_t key) {
  std::array<int8_t, 256> of_byte{};
  const int count = 1 << bits_of(code);
  const bool is_index = code == Code::Nonlinear4 || code == Code::E2M1;
  for (int byte = 0; byte < std::ssize(of_byte); ++byte) {
    const auto stored = static_cast<int8_t>(byte % count - (is_index ? 0 : count / 2));
    const bool is_nan = code == Code::E4M3 && (stored & 0x7F) == 0x7F;
    of_byte[byte] = is_nan ? int8_t{0} : stored;
  }
  uint64_t bits = 0;
  for (size_t index = 0; index < codes.size(); ++index, bits >>= 8) {
    if (index % sizeof bits == 0) bits = mix64(key + index);
    codes[index] = of_byte[bits & 0xFF];
  }
}

float rounded(float value, DType type) {
  if (type == DType::Float32) return value;
  return type == DType::BFloat16 ? from_bfloat16(to_bfloat16(value)) : from_float16(to_float16(value));
}

/// Rounds to a 16-bit type once: a float that is made odd when inexact cannot be mistaken for a tie.
float rounded_once(double value, DType type) {
  auto single = static_cast<float>(value);
  if (single != value && std::bit_cast<uint32_t>(single) % 2 == 0)
    single = std::nextafter(single, value > single ? HUGE_VALF : -HUGE_VALF);
  return rounded(single, type);
}

Values row_of(const std::vector<float>& numbers) {
  Values row(numbers.empty() ? 0 : 1, static_cast<int>(numbers.size()));
  row.elements = numbers;
  return row;
}

}  // namespace

std::vector<QuantFormat> all_layouts() {
  std::vector<QuantFormat> layouts{
      {.code = Code::Int8, .has_row_scales = true},
      {.code = Code::E4M3, .has_row_scales = true},
      {.code = Code::Int4, .scale = GroupScale::TwoLevel, .group = 32, .has_offsets = true},
      {.code = Code::Int5, .scale = GroupScale::TwoLevel, .group = 32, .has_offsets = true},
      {.code = Code::Nonlinear4, .scale = GroupScale::TwoLevel, .group = 32},
      {.code = Code::Int6, .scale = GroupScale::TwoLevel, .group = 16},
      {.code = Code::E2M1, .scale = GroupScale::E4M3, .group = 16, .has_row_scales = true},
      {.code = Code::E2M1, .scale = GroupScale::E8M0, .group = 32},
  };
  for (const int group : {32, 64, 128}) {
    for (const Code code : {Code::Int4, Code::Int5, Code::Int8, Code::Nonlinear4, Code::E4M3})
      layouts.push_back({.code = code, .scale = GroupScale::Float, .group = group});
    for (const Code code : {Code::Int4, Code::Int5, Code::Int8})
      layouts.push_back({.code = code, .scale = GroupScale::Float, .group = group, .has_offsets = true});
  }
  return layouts;
}

std::string name_of(const QuantFormat& format) {
  constexpr std::array kCodes{"none", "int4", "int5", "int6", "int8", "nonlinear4", "e2m1", "e4m3"};
  constexpr std::array kScales{"none", "float", "two_level", "e4m3", "e8m0"};
  const char* code = kCodes.at(static_cast<size_t>(format.code));
  if (format.scale == GroupScale::None) return code;
  return fmt::format("{}_g{}_{}{}", code, format.group, kScales.at(static_cast<size_t>(format.scale)),
                     format.has_offsets ? "_offsets" : "");
}

int fitting_inputs(const QuantFormat& format, int inputs) {
  return format.scale == GroupScale::TwoLevel ? round_up(inputs, kSuperblock) : inputs;
}

QuantisedRows random_quantised(const QuantFormat& format, int rows, int inputs, uint64_t seed, float spread) {
  QuantisedRows matrix(format, rows, inputs);
  const uint64_t key = mix64(seed);
  fill_codes(matrix.codes, format.code, key);

  uint32_t draws = 0;
  const auto between = [&](float low, float high) {
    return random_weight(key, 0, draws++, (low + high) / 2, (high - low) / 2);
  };
  const auto fill_bytes = [&](std::vector<int8_t>& bytes, float low, float end) {
    for (int8_t& byte : bytes) byte = static_cast<int8_t>(static_cast<int>(std::floor(between(low, end - 0.01F))));
  };
  const float unit = spread / largest_value(format.code);
  for (float& scale : matrix.row_scales)
    scale = between(0.5F, 1.5F) * (format.scale == GroupScale::None ? unit : 0.25F);
  const float group_unit = format.has_row_scales ? 4 * unit : unit;
  for (float& scale : matrix.scales) scale = between(-1.5F, 1.5F) * group_unit;
  for (float& offset : matrix.offsets) offset = between(-0.5F, 0.5F) * group_unit * largest_value(format.code);

  const float exponent = std::round(std::log2(group_unit));
  if (format.scale == GroupScale::E8M0) fill_bytes(matrix.scale_codes, 127 + exponent - 2, 127 + exponent + 2);
  if (format.scale == GroupScale::E4M3) fill_bytes(matrix.scale_codes, 0, 8 * std::max(7 + exponent + 2, 2.0F));
  if (format.scale == GroupScale::TwoLevel) {
    // As in GGUF, scale codes are signed unless there are minima.
    const float end = format.has_offsets ? 64 : 128;
    fill_bytes(matrix.scale_codes, format.has_offsets ? 0 : -end, end);
    fill_bytes(matrix.minimum_codes, 0, end);
    for (uint16_t& scale : matrix.superblock_scales) scale = to_float16(between(0.5F, 1.5F) * group_unit / end);
    for (uint16_t& minimum : matrix.superblock_minima)
      minimum = to_float16(between(0.5F, 1.5F) * group_unit * largest_value(format.code) / end);
  }
  return matrix;
}

QuantisedRows sub_rows(const QuantisedRows& matrix, Range rows) {
  QuantisedRows part(matrix.format, rows.size(), matrix.inputs);
  for (int row = 0; row < part.rows; ++row) part.copy_row(row, matrix, rows.begin + row);
  return part;
}

Values dequantised(const QuantisedRows& matrix, DType type, DeviceKind device) {
  const bool rounds_weights = device != DeviceKind::Cpu && type != DType::Float32;
  const DType scale_type = rounds_weights || matrix.format.scale == GroupScale::Float ? type : DType::Float32;
  std::array<float, 256> value_of_byte{};
  for (size_t byte = 0; byte < value_of_byte.size(); ++byte)
    value_of_byte[byte] = value_of(matrix.format.code, static_cast<int8_t>(byte));

  Values weights(matrix.rows, matrix.inputs);
  const int group = matrix.format.group > 0 ? matrix.format.group : matrix.inputs;
  for (int row = 0; row < matrix.rows; ++row) {
    const int8_t* codes = &matrix.codes[static_cast<size_t>(row) * matrix.inputs];
    for (int first = 0; first < matrix.inputs; first += group) {
      const QuantisedRows::Affine affine = matrix.affine(row, first);
      const float scale = rounded(affine.scale, scale_type);
      const float offset = rounded(affine.offset, scale_type);
      for (int input = first; input < std::min(first + group, matrix.inputs); ++input) {
        const float value = value_of_byte[static_cast<uint8_t>(codes[input])];
        weights.at(row, input) =
            rounds_weights ? rounded_once(double{value} * scale + offset, type) : std::fma(value, scale, offset);
      }
    }
  }
  return weights;
}

bool multiplies_integers(const QuantFormat& format, DType type, DeviceKind device) {
  return device == DeviceKind::Cpu && type != DType::Float32 && format && format.code != Code::E4M3;
}

Values multiplied_inputs(Values in, const Layer& layer, DType type, DeviceKind device) {
  if (!layer.quantised_weight || !multiplies_integers(layer.quantised_weight->format, type, device)) return in;
  constexpr int kBlock = 32;
  for (int row = 0; row < in.rows; ++row) {
    for (int first = 0; first < in.columns; first += kBlock) {
      const std::span block(&in.at(row, first), std::min(kBlock, in.columns - first));
      float largest = 0x1p-50F;
      for (const float input : block) largest = std::max(largest, std::abs(input));
      const float scale = std::ldexp(1.0F, std::ilogb(largest) - 14);
      for (float& input : block) input = std::nearbyint(input / scale) * scale;
    }
  }
  return in;
}

Layer random_quantised_layer(const QuantFormat& format, int outputs, int inputs, bool gated, DType type,
                             DeviceKind device) {
  const float spread = 6 / std::sqrt(static_cast<float>(inputs));
  Layer layer;
  const auto fill = [&](std::optional<QuantisedRows>& matrix, Values& weights, Values& scales, uint64_t seed) {
    matrix = random_quantised(format, outputs, inputs, seed, spread);
    weights = dequantised(*matrix, type, device);
    scales = row_of(matrix->row_scales);
  };
  fill(layer.quantised_weight, layer.weight, layer.scale, 1);
  if (gated) fill(layer.quantised_gate, layer.gate, layer.gate_scale, 2);
  return layer;
}

}  // namespace lockstep::selftest
