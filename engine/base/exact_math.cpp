#include "engine/base/exact_math.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

namespace lockstep::exact {
namespace {

constexpr auto kInverseFactorials = [] {
  std::array<double, 20> table{1.0};
  for (size_t n = 1; n < table.size(); ++n) table[n] = table[n - 1] / static_cast<double>(n);
  return table;
}();

double nearest_integer(double x) {
  constexpr double kShift = 0x1.8p52;
  return (x + kShift) - kShift;
}

}  // namespace

double exp(double x) {
  if (std::isnan(x)) return x;
  if (x < -708) return 0;
  if (x > 709) return std::numeric_limits<double>::infinity();
  const double exponent = nearest_integer(x * std::numbers::log2e);
  const double rest = x - exponent * std::numbers::ln2;
  double sum = 0;
  for (int n = 12; n >= 0; --n) sum = sum * rest + kInverseFactorials[n];
  return sum * std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

double log(double x) {
  int exponent = 0;
  double fraction = std::frexp(x, &exponent);  // only takes the bits apart
  if (fraction < std::numbers::sqrt2 / 2) {
    fraction *= 2;
    --exponent;
  }
  // log(f) = 2 atanh((f - 1) / (f + 1))
  const double ratio = (fraction - 1) / (fraction + 1);
  double sum = 0;
  for (int n = 23; n >= 1; n -= 2) sum = sum * ratio * ratio + 1.0 / n;
  return 2 * ratio * sum + exponent * std::numbers::ln2;
}

SineCosine sine_cosine(double angle) {
  // Pi/2 in two parts. The first is short enough for its multiples to be exact.
  constexpr double kHalfPiHigh = 0x1.921fbp0;
  constexpr double kHalfPiLow = 0x1.5110b4611a626p-22;
  const double quarters = nearest_integer(angle * 2 * std::numbers::inv_pi);
  const double rest = (angle - quarters * kHalfPiHigh) - quarters * kHalfPiLow;
  double sine = 0;
  double cosine = 0;
  for (int n = 18; n >= 0; n -= 2) {
    cosine = kInverseFactorials[n] - cosine * rest * rest;
    sine = kInverseFactorials[n + 1] - sine * rest * rest;
  }
  sine *= rest;
  const std::array<SineCosine, 4> turned{{{sine, cosine}, {cosine, -sine}, {-sine, -cosine}, {-cosine, sine}}};
  return turned[static_cast<int64_t>(quarters) & 3];
}

}  // namespace lockstep::exact
