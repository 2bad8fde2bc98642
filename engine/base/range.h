#pragma once

#include "engine/base/portable.h"

namespace lockstep {

/// The half-open interval [begin, end) of rows, columns, heads, layers or ranks.
struct Range {
  int begin = 0;
  int end = 0;

  LOCKSTEP_HOST_DEVICE constexpr int size() const { return end - begin; }
  LOCKSTEP_HOST_DEVICE constexpr bool empty() const { return end <= begin; }
  LOCKSTEP_HOST_DEVICE constexpr bool contains(int index) const { return begin <= index && index < end; }
  constexpr Range scaled(int factor) const { return {begin * factor, end * factor}; }
  constexpr Range shifted(int offset) const { return {begin + offset, end + offset}; }
  bool operator==(const Range&) const = default;
};

template <typename T>
LOCKSTEP_HOST_DEVICE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
LOCKSTEP_HOST_DEVICE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace lockstep
