#include "tests/support/repeating_weight.h"

#include <algorithm>
#include <cmath>

#include "engine/diagnosis/selftest/device_values.h"
#include "engine/diagnosis/selftest/quantised_values.h"

namespace lockstep::test {

Weight repeating_weight(Backend& backend, const QuantFormat& format, int outputs, int inputs, DType type,
                        uint64_t seed) {
  constexpr int kDistinctRows = 13 * kTile;
  const float spread = 6 / std::sqrt(static_cast<float>(inputs));
  const QuantisedRows distinct = selftest::random_quantised(format, kDistinctRows, inputs, seed, spread);
  Weight weight = selftest::upload(backend, distinct, {0, kDistinctRows}, type);
  const std::vector<std::byte> bytes = selftest::read_bytes(backend, weight.values);

  MatrixView& values = weight.values;
  values.rows = outputs;
  values.data = backend.allocate(outputs * values.stride_bytes());
  for (int row = 0; row < outputs; row += kDistinctRows) {
    backend.upload(values.row(row), bytes.data(), std::min(kDistinctRows, outputs - row) * values.stride_bytes());
  }
  if (format.has_row_scales) {
    selftest::Values scales(1, outputs);
    for (int row = 0; row < outputs; ++row) scales.at(0, row) = distinct.row_scales[row % kDistinctRows];
    weight.scales = selftest::upload(backend, scales, DType::Float32);
  }
  return weight;
}

}  // namespace lockstep::test
