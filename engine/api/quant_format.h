#pragma once

#include <cstdint>

#include "engine/base/portable.h"

namespace lockstep {

/// What is stored for each weight of a quantised matrix.
enum class Code : uint8_t {
  None,  ///< The matrix is not quantised.
  Int4,  ///< Signed integers, -8 to 7.
  Int5,
  Int6,
  Int8,
  Nonlinear4,  ///< An index into the sixteen integers of GGUF's IQ4 types.
  E2M1,
  E4M3,  ///< Never its NaN.
};

/// What is stored for each group of consecutive weights in a row.
enum class GroupScale : uint8_t {
  None,
  Float,     ///< A number of the job's type.
  TwoLevel,  ///< A signed byte, which multiplies the float16 scale of its superblock.
  E4M3,
  E8M0,  ///< 2^(byte - 127).
};

/// The inputs that share the float16 factors of GroupScale::TwoLevel.
inline constexpr int kSuperblock = 256;

/// One of the canonical layouts that every file format is read into. A weight is `value(code) * scale + offset`, by one
/// fused multiply-add. These exist:
///
/// | Code | Scale | Group | Offsets | Read from |
/// |---|---|---|---|---|
/// | Int4, Int5, Int8 | Float | 32, 64, 128 | Optional | AWQ, GPTQ, compressed-tensors, Q4_0, Q5_0, Q5_1, Q8_0 |
/// | Nonlinear4, E4M3 | Float | 32, 64, 128 | No | IQ4_NL, block FP8 |
/// | Int8, E4M3 | None | | No | Scales by row or by tensor |
/// | Int4, Int5 | TwoLevel | 32 | Yes | Q4_K, Q5_K |
/// | Nonlinear4 | TwoLevel | 32 | No | IQ4_XS |
/// | Int6 | TwoLevel | 16 | No | Q6_K |
/// | E2M1 | E4M3 | 16 | No | NVFP4 |
/// | E2M1 | E8M0 | 32 | No | MXFP4 |
///
/// A source with longer groups repeats its scales.
struct QuantFormat {
  Code code = Code::None;
  GroupScale scale = GroupScale::None;
  int group = 0;  ///< 0 without group scales.
  bool has_offsets = false;
  bool has_row_scales = false;  ///< A float32 for each output, which multiplies the finished sum.

  LOCKSTEP_HOST_DEVICE constexpr explicit operator bool() const { return code != Code::None; }
  bool operator==(const QuantFormat&) const = default;
};

inline constexpr QuantFormat kMxfp4Format{.code = Code::E2M1, .scale = GroupScale::E8M0, .group = 32};

LOCKSTEP_HOST_DEVICE constexpr int bits_of(Code code) {
  if (code == Code::Int8 || code == Code::E4M3) return 8;
  if (code == Code::Int6) return 6;
  return code == Code::Int5 ? 5 : 4;
}

}  // namespace lockstep
