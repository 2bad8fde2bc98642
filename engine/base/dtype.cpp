#include "engine/base/dtype.h"

#include <bit>
#include <cstring>

namespace lockstep {
namespace {

constexpr uint32_t kMagnitudeMask = 0x7FFFFFFF;
constexpr uint32_t kInfinity = 0x7F800000;

float load(const std::byte* element, DType type) {
  if (type == DType::Float32) {
    float value = 0;
    std::memcpy(&value, element, sizeof value);
    return value;
  }
  uint16_t bits = 0;
  std::memcpy(&bits, element, sizeof bits);
  return type == DType::BFloat16 ? from_bfloat16(bits) : from_float16(bits);
}

void store(std::byte* element, DType type, float value) {
  if (type == DType::Float32) {
    std::memcpy(element, &value, sizeof value);
    return;
  }
  const uint16_t bits = type == DType::BFloat16 ? to_bfloat16(value) : to_float16(value);
  std::memcpy(element, &bits, sizeof bits);
}

}  // namespace

std::string_view to_string(DType type) {
  if (type == DType::Float32) return "float32";
  return type == DType::BFloat16 ? "bfloat16" : "float16";
}

std::optional<DType> parse_dtype(std::string_view name) {
  for (const DType type : {DType::Float32, DType::BFloat16, DType::Float16}) {
    if (name == to_string(type)) return type;
  }
  return std::nullopt;
}

uint16_t to_bfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & kMagnitudeMask) > kInfinity) return 0x7FFF;
  return static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

uint16_t to_float16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = (bits >> 16) & 0x8000;
  const uint32_t magnitude = bits & kMagnitudeMask;
  if (magnitude > kInfinity) return 0x7FFF;
  if (magnitude >= std::bit_cast<uint32_t>(65520.0F)) return static_cast<uint16_t>(sign | 0x7C00);
  if (magnitude < std::bit_cast<uint32_t>(0x1p-14F)) {
    // Beside 0.5 the last place of a float is 2^-24, the spacing of subnormal halves, so the addition rounds for us.
    const float shifted = std::bit_cast<float>(magnitude) + 0.5F;
    return static_cast<uint16_t>(sign | (std::bit_cast<uint32_t>(shifted) - std::bit_cast<uint32_t>(0.5F)));
  }
  const uint32_t rebiased = magnitude - ((127U - 15U) << 23);
  return static_cast<uint16_t>(sign | ((rebiased + 0xFFF + ((rebiased >> 13) & 1)) >> 13));
}

float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

float from_float16(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = bits & 0x7FFFU;
  if (magnitude >= 0x7C00) return std::bit_cast<float>(sign | kInfinity | (magnitude << 13));
  const float scaled = std::bit_cast<float>(magnitude << 13) * 0x1p112F;
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(scaled));
}

void convert(const void* source, DType source_type, void* target, DType target_type, size_t count) {
  if (count == 0) return;
  if (source_type == target_type) {
    std::memcpy(target, source, count * size_of(source_type));
    return;
  }
  const auto* from = static_cast<const std::byte*>(source);
  auto* to = static_cast<std::byte*>(target);
  for (size_t i = 0; i < count; ++i) {
    store(to + i * size_of(target_type), target_type, load(from + i * size_of(source_type), source_type));
  }
}

}  // namespace lockstep
