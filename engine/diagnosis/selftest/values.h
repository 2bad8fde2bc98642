#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/dtype.h"
#include "engine/base/range.h"

namespace lockstep::selftest {

/// A matrix on the host. A float holds an element of any type without loss.
struct Values {
  int rows = 0;
  int columns = 0;
  std::vector<float> elements;

  Values() = default;
  Values(int row_count, int column_count, float value = 0)
      : rows(row_count), columns(column_count), elements(static_cast<size_t>(rows) * columns, value) {}

  float& at(int row, int column) { return elements[static_cast<size_t>(row) * columns + column]; }
  const float& at(int row, int column) const { return elements[static_cast<size_t>(row) * columns + column]; }

  Values part(Range row_range, Range column_range) const;
  Values sub_rows(Range range) const { return part(range, {0, columns}); }
  Values sub_columns(Range range) const { return part({0, rows}, range); }
  void paste(const Values& other, int first_row, int first_column = 0);
  Values rounded(DType type) const;

  /// The sum of digest_term() over the elements as `type`.
  uint64_t digest(DType type) const;
};

/// Uniform in centre ± spread, and rounded to `type`.
Values random_values(int rows, int columns, uint64_t seed, DType type, float spread = 1, float centre = 0);

/// A true value, and how far a correct kernel may be from it.
struct Bounded {
  double value = 0;
  double error = 0;
};

struct Reference {
  int columns = 0;
  std::vector<Bounded> elements;
};

/// The largest relative error of rounding to `type`.
double unit_roundoff(DType type);

/// Compares `actual`, rounded once to `type`, with the rows of `expected` from `first_row`. Describes the
/// elements that are wrong, if any.
std::optional<std::string> find_errors(const Values& actual, DType type, const Reference& expected, int first_row = 0);

std::optional<std::string> find_changed_bits(const Values& actual, const Values& expected);

}  // namespace lockstep::selftest
