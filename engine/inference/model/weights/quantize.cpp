#include "engine/inference/model/weights/quantize.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "engine/base/e4m3.h"

// The loops over weights are free of branches and library calls, and sum only integers. So the compiler vectorises them
// for any processor, and no result depends on how it does.
namespace lockstep {
namespace {

constexpr int kInt4Group = 128;

float largest_magnitude(std::span<const float> weights) {
  int32_t largest = 0;
  for (const float weight : weights) largest = std::max(largest, magnitude_bits(weight));
  return std::bit_cast<float>(largest);
}

/// The last place of this sum is 1, so the addition rounds to nearest, and leaves the integer in the lowest bits.
int16_t round_to_integer(float value) { return static_cast<int16_t>(std::bit_cast<int32_t>(value + 0x1.8p23F)); }

/// Returns the scale with which the largest weight becomes `largest_code`.
template <typename Round>
float quantize_symmetric(std::span<const float> weights, float largest_code, int8_t* codes, Round round) {
  const float scale = largest_magnitude(weights) / largest_code;
  if (!std::isnormal(scale)) {
    std::fill_n(codes, weights.size(), 0);
    return scale;
  }
  const float inverse = 1 / scale;
  for (size_t i = 0; i < weights.size(); ++i) codes[i] = static_cast<int8_t>(round(weights[i] * inverse));
  return scale;
}

/// The sixteen values code * scale + offset.
struct Grid {
  float scale = 0;
  float offset = 0;

  static Grid spanning(float least, float greatest) {
    const float scale = (greatest - least) / 15;
    return {scale, least + 8 * scale};
  }
};

/// One group's weights as whole numbers, of which the largest in magnitude is kFull.
class FixedPointGroup {
 public:
  static constexpr float kFull = 1 << 14;

  FixedPointGroup(std::span<const float> weights, float unit) : size_(static_cast<int>(weights.size())) {
    const float inverse = 1 / unit;
    for (int i = 0; i < size_; ++i) values_[i] = round_to_integer(weights[i] * inverse);
  }

  /// In the group's units.
  Grid choose_grid(Clipping clipping) const {
    const auto [least, greatest] = extremes();
    Fit best{Grid::spanning(least, greatest)};
    if (clipping == Clipping::None || least == greatest) return best.grid;
    const float middle = (least + greatest) / 2;
    for (const float kept : {1.0F, 0.95F, 0.9F, 0.85F, 0.8F}) {
      const Fit fit = refit(Grid::spanning(middle + kept * (least - middle), middle + kept * (greatest - middle)));
      if (fit.explained > best.explained) best = fit;
    }
    return best.grid;
  }

  void round(Grid grid, int8_t* codes) const {
    // Equal weights have a scale of zero, and any others at least 1 / 32.
    const float inverse = 1 / std::max(grid.scale, 0x1p-5F);
    for (int i = 0; i < size_; ++i) {
      const int16_t code = round_to_integer((static_cast<float>(values_[i]) - grid.offset) * inverse);
      codes[i] = static_cast<int8_t>(std::min<int16_t>(std::max<int16_t>(code, -8), 7));
    }
  }

 private:
  struct Fit {
    Grid grid;
    double explained = 0;  ///< The more, the less squared error.
  };

  std::pair<float, float> extremes() const {
    int16_t least = values_[0];
    int16_t greatest = values_[0];
    for (int i = 0; i < size_; ++i) {
      const int16_t value = values_[i];
      least = std::min(least, value);
      greatest = std::max(greatest, value);
    }
    return {least, greatest};
  }

  /// Takes each weight's code from `grid`, and then the grid that suits those codes best, by least squares.
  Fit refit(Grid grid) const {
    std::array<int8_t, kInt4Group> codes{};
    round(grid, codes.data());
    int32_t code_sum = 0;
    int32_t value_sum = 0;
    int32_t squares = 0;
    int32_t products = 0;
    for (int i = 0; i < kInt4Group; ++i) {
      code_sum += codes[i];
      value_sum += values_[i];
      squares += codes[i] * codes[i];
      products += codes[i] * values_[i];
    }
    const auto variance = static_cast<double>(int64_t{size_} * squares - int64_t{code_sum} * code_sum);
    const auto covariance = static_cast<double>(int64_t{size_} * products - int64_t{code_sum} * value_sum);
    const double scale = covariance / variance;
    return {{static_cast<float>(scale), static_cast<float>((value_sum - scale * code_sum) / size_)},
            scale * covariance};
  }

  int size_;
  std::array<int16_t, kInt4Group> values_{};
};

Grid quantize_group(std::span<const float> weights, int8_t* codes, Clipping clipping) {
  const float unit = largest_magnitude(weights) / FixedPointGroup::kFull;
  if (!std::isnormal(unit)) {
    std::fill_n(codes, weights.size(), 0);
    return {unit};
  }
  const FixedPointGroup group(weights, unit);
  const Grid grid = group.choose_grid(clipping);
  group.round(grid, codes);
  return {grid.scale * unit, grid.offset * unit};
}

}  // namespace

QuantFormat format_of(Quantisation quantisation) {
  if (quantisation == Quantisation::None) return {};
  if (quantisation == Quantisation::Int4) return {Code::Int4, GroupScale::Float, kInt4Group, true};
  return {.code = quantisation == Quantisation::Int8 ? Code::Int8 : Code::E4M3, .has_row_scales = true};
}

void quantize_row(std::span<const float> weights, QuantisedRows& out, int row, Clipping clipping) {
  int8_t* codes = &out.codes[row * weights.size()];
  if (out.format.code == Code::Int8) {
    out.row_scales[row] = quantize_symmetric(weights, 127, codes, [](float value) { return round_to_integer(value); });
    return;
  }
  if (out.format.code == Code::E4M3) {
    out.row_scales[row] =
        quantize_symmetric(weights, kLargestE4M3, codes, [](float value) { return round_to_e4m3(value); });
    return;
  }
  size_t group = static_cast<size_t>(row) * out.groups();
  for (size_t first = 0; first < weights.size(); first += kInt4Group, ++group) {
    const size_t count = std::min<size_t>(kInt4Group, weights.size() - first);
    const Grid grid = quantize_group(weights.subspan(first, count), codes + first, clipping);
    out.scales[group] = grid.scale;
    out.offsets[group] = grid.offset;
  }
}

}  // namespace lockstep
