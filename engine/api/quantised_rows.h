#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/api/quant_format.h"
#include "engine/base/range.h"

namespace lockstep {

/// Rows of a quantised matrix, unpacked, on their way from a file format or a quantiser to a back end. Each array is
/// row after row, and is empty if the format does not have it.
struct QuantisedRows {
  QuantFormat format;
  int rows = 0;
  int inputs = 0;  ///< A multiple of kSuperblock for GroupScale::TwoLevel. Otherwise the last group may be short.

  /// [rows][inputs]. An integer is its value; any other code is its bits.
  std::vector<int8_t> codes;

  /// GroupScale::Float: [rows][groups()].
  std::vector<float> scales;
  std::vector<float> offsets;

  /// The other kinds of group scale: [rows][groups()]. With TwoLevel, scale = superblock_scale * scale_code, and
  /// offset = scale * 2^(bits - 1) - superblock_minimum * minimum_code.
  std::vector<int8_t> scale_codes;
  std::vector<int8_t> minimum_codes;

  /// GroupScale::TwoLevel: [rows][inputs / kSuperblock], as float16 bits.
  std::vector<uint16_t> superblock_scales;
  std::vector<uint16_t> superblock_minima;

  std::vector<float> row_scales;  ///< [rows]

  /// All zero.
  QuantisedRows(QuantFormat layout, int row_count, int input_count);

  int groups() const { return format.group > 0 ? ceil_div(inputs, format.group) : 0; }

  /// Overwrites one row with a row of `source`, which has the same format and inputs.
  void copy_row(int row, const QuantisedRows& source, int source_row);

  struct Affine {
    float scale = 1;
    float offset = 0;
  };

  /// Of the group that holds this weight.
  Affine affine(int row, int input) const;

  /// The `inputs` weights of a row, without its row scale.
  void dequantise(int row, std::span<float> out) const;
};

/// The number that a code stands for.
float value_of(Code code, int8_t stored);

/// What Code::Nonlinear4 indexes.
inline constexpr int8_t kNonlinear4Values[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                 1,    13,   25,  38,  53,  69,  89,  113};

}  // namespace lockstep
