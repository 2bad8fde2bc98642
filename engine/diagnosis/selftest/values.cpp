#include "engine/diagnosis/selftest/values.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include <fmt/core.h>

#include "engine/inference/backend/random_weight.h"

namespace lockstep::selftest {
namespace {

/// "0-15, 32, 48-63"
std::string list_runs(const std::set<int>& numbers) {
  constexpr size_t kLongest = 120;
  std::string text;
  for (const int number : numbers) {
    if (!numbers.contains(number - 1)) {
      if (text.size() > kLongest) return text + ", ...";
      text += fmt::format("{}{}", text.empty() ? "" : ", ", number);
    } else if (!numbers.contains(number + 1)) {
      text += fmt::format("-{}", number);
    }
  }
  return text;
}

/// The pattern of the wrong elements usually names the tile, lane or page at fault.
template <typename Expect>
std::optional<std::string> compare(const Values& actual, bool bit_for_bit, const Expect& expect) {
  std::set<int> rows;
  std::set<int> columns;
  size_t count = 0;
  double worst_distance = -1;
  std::string first;
  std::string worst;
  for (int row = 0; row < actual.rows; ++row) {
    for (int column = 0; column < actual.columns; ++column) {
      const float got = actual.at(row, column);
      const Bounded wanted = expect(row, column);
      const double distance = std::isnan(got) ? HUGE_VAL : std::abs(got - wanted.value);
      const bool same = std::bit_cast<uint64_t>(double{got}) == std::bit_cast<uint64_t>(wanted.value);
      if (bit_for_bit ? same : distance <= wanted.error) continue;
      rows.insert(row);
      columns.insert(column);
      if (++count > 1 && distance <= worst_distance) continue;
      worst_distance = distance;
      worst = fmt::format("[{}][{}] is {:.9g}, not {:.9g}: off by {:.3g}, where {:.3g} is allowed", row, column, got,
                          wanted.value, distance, wanted.error);
      if (count == 1) first = worst;
    }
  }
  if (count == 0) return std::nullopt;
  return fmt::format("{} of {} x {} elements are wrong\n  rows:    {}\n  columns: {}\n  first:   {}\n  worst:   {}",
                     count, actual.rows, actual.columns, list_runs(rows), list_runs(columns), first, worst);
}

}  // namespace

Values Values::part(Range row_range, Range column_range) const {
  Values result(row_range.size(), column_range.size());
  for (int row = 0; row < result.rows && result.columns > 0; ++row) {
    std::copy_n(&at(row_range.begin + row, column_range.begin), result.columns, &result.at(row, 0));
  }
  return result;
}

void Values::paste(const Values& other, int first_row, int first_column) {
  for (int row = 0; row < other.rows && other.columns > 0; ++row) {
    std::copy_n(&other.at(row, 0), other.columns, &at(first_row + row, first_column));
  }
}

Values Values::rounded(DType type) const {
  Values result(rows, columns);
  std::vector<std::byte> narrow(elements.size() * size_of(type));
  convert(elements.data(), DType::Float32, narrow.data(), type, elements.size());
  convert(narrow.data(), type, result.elements.data(), DType::Float32, elements.size());
  return result;
}

uint64_t Values::digest(DType type) const {
  uint64_t sum = 0;
  for (size_t index = 0; index < elements.size(); ++index) {
    uint32_t bits = 0;
    convert(&elements[index], DType::Float32, &bits, type, 1);
    sum += digest_term(index % columns, bits);
  }
  return sum;
}

Values random_values(int rows, int columns, uint64_t seed, DType type, float spread, float centre) {
  Values values(rows, columns);
  for (int row = 0; row < rows; ++row) {
    for (int column = 0; column < columns; ++column) {
      values.at(row, column) = random_weight(mix64(seed), row, column, centre, spread);
    }
  }
  return values.rounded(type);
}

double unit_roundoff(DType type) {
  if (type == DType::Float32) return 0x1p-24;
  return type == DType::BFloat16 ? 0x1p-8 : 0x1p-11;
}

std::optional<std::string> find_errors(const Values& actual, DType type, const Reference& expected, int first_row) {
  if (actual.columns != expected.columns ||
      (first_row + actual.rows) * actual.columns > std::ssize(expected.elements)) {
    return "The shapes differ.";
  }
  const double underflow = type == DType::Float16 ? 0x1p-25 : 0x1p-126;
  return compare(actual, false, [&](int row, int column) {
    const auto [value, error] = expected.elements[static_cast<size_t>(first_row + row) * expected.columns + column];
    return Bounded{value, error + unit_roundoff(type) * (std::abs(value) + error) + underflow};
  });
}

std::optional<std::string> find_changed_bits(const Values& actual, const Values& expected) {
  if (actual.rows != expected.rows || actual.columns != expected.columns) {
    return "The shapes differ.";
  }
  return compare(actual, true, [&](int row, int column) { return Bounded{expected.at(row, column)}; });
}

}  // namespace lockstep::selftest
