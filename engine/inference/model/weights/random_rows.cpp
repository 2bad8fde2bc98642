#include "engine/inference/model/weights/random_rows.h"

#include <algorithm>
#include <vector>

#include "engine/inference/backend/random_weight.h"
#include "engine/inference/model/weights/quantize.h"

namespace lockstep {
namespace {

/// Every code is as likely. Their root mean square is near 3, and the scale makes that about 1 / sqrt(inputs).
void fill_mxfp4(uint64_t key, int first_row, QuantisedRows& rows) {
  constexpr int kExponentBias = 127;
  const int exponent = std::ilogb(random_spread(rows.inputs) / 4);
  std::ranges::fill(rows.scale_codes, static_cast<int8_t>(kExponentBias + exponent));
  auto code = rows.codes.begin();
  for (int row = 0; row < rows.rows; ++row) {
    for (int i = 0; i < rows.inputs; ++i) {
      *code++ = static_cast<int8_t>(static_cast<int>(random_weight(key, first_row + row, i, 8, 8)) % 16);
    }
  }
}

}  // namespace

QuantisedRows random_rows(QuantFormat format, uint64_t key, Range outputs, int inputs) {
  QuantisedRows rows(format, outputs.size(), inputs);
  if (format == kMxfp4Format) {
    fill_mxfp4(key, outputs.begin, rows);
    return rows;
  }
  const float spread = random_spread(inputs);
  std::vector<float> values(inputs);
  for (int row = 0; row < rows.rows; ++row) {
    for (int i = 0; i < inputs; ++i) values[i] = random_weight(key, outputs.begin + row, i, 0, spread);
    quantize_row(values, rows, row, Clipping::None);
  }
  return rows;
}

}  // namespace lockstep
