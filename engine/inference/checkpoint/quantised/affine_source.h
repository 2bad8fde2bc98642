#pragma once

#include <optional>
#include <vector>

#include "engine/inference/checkpoint/quantised/module_parts.h"

namespace lockstep {

/// A matrix whose weights are (code - zero point) * scale. It maps the scheme onto a canonical layout, and leaves the
/// order of the bits to each packing. Integer codes and zero points are signed here: 4-bit ones are as stored, less 8.
class AffineSource : public QuantisedSource {
 public:
  QuantFormat format() const final;
  QuantisedRows read(Range rows) const final;

 protected:
  AffineSource(QuantScheme scheme, MatrixShape shape, std::optional<Part> zero_points)
      : scheme_(scheme), shape_(shape), zero_points_(std::move(zero_points)) {}

  const QuantScheme& scheme() const { return scheme_; }
  int inputs() const { return shape_.inputs; }
  int groups() const { return scheme_.group > 0 ? ceil_div(shape_.inputs, scheme_.group) : 1; }

  /// [rows][groups()] of `at(row, group)`.
  template <typename At>
  auto by_row(Range rows, const At& at) const {
    const int count = groups();
    std::vector<decltype(at(0, 0))> table;
    table.reserve(static_cast<size_t>(rows.size()) * count);
    for (int row = rows.begin; row < rows.end; ++row) {
      for (int group = 0; group < count; ++group) table.push_back(at(row, group));
    }
    return table;
  }

 private:
  /// [rows][inputs()]
  virtual void read_codes(Range rows, int8_t* codes) const = 0;

  /// Both are [rows][groups()].
  virtual std::vector<float> read_scales(Range rows) const = 0;
  virtual std::vector<int> read_zero_points(const Part& stored, Range rows) const = 0;

  QuantScheme scheme_;
  MatrixShape shape_;
  std::optional<Part> zero_points_;
};

}  // namespace lockstep
