#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "engine/base/portable.h"

namespace lockstep {

enum class DType : uint8_t { Float32, BFloat16, Float16 };

LOCKSTEP_HOST_DEVICE constexpr int size_of(DType type) { return type == DType::Float32 ? 4 : 2; }

/// "float32", "bfloat16" or "float16".
std::string_view to_string(DType type);
std::optional<DType> parse_dtype(std::string_view name);

/// Conversions round to nearest, ties to even, and keep infinities and NaN.
uint16_t to_bfloat16(float value);
uint16_t to_float16(float value);
float from_bfloat16(uint16_t bits);
float from_float16(uint16_t bits);

/// Converts `count` elements. Neither pointer needs to be aligned.
void convert(const void* source, DType source_type, void* target, DType target_type, size_t count);

}  // namespace lockstep
