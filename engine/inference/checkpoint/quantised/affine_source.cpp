#include "engine/inference/checkpoint/quantised/affine_source.h"

#include <algorithm>
#include <numeric>

namespace lockstep {

QuantFormat AffineSource::format() const {
  if (scheme_.group == 0 && scheme_.symmetric && scheme_.code != Code::Int4) {
    return {.code = scheme_.code, .has_row_scales = true};
  }
  constexpr int kLongestGroup = 128;
  return {scheme_.code, GroupScale::Float, std::gcd(scheme_.group, kLongestGroup), !scheme_.symmetric};
}

QuantisedRows AffineSource::read(Range rows) const {
  QuantisedRows out(format(), rows.size(), shape_.inputs);
  if (rows.empty()) return out;
  read_codes(rows, out.codes.data());
  std::vector<float> scales = read_scales(rows);
  const std::vector<int> zero_points = zero_points_ ? read_zero_points(*zero_points_, rows) : std::vector<int>();
  if (scheme_.symmetric && std::ranges::any_of(zero_points, [](int zero_point) { return zero_point != 0; })) {
    throw zero_points_->error("holds zero points off the centre, but the model's settings call it symmetric");
  }
  if (out.format.has_row_scales) {
    out.row_scales = std::move(scales);
    return out;
  }

  const size_t stored_groups = groups();
  const int out_groups = out.groups();
  const int repeats = scheme_.group > 0 ? scheme_.group / out.format.group : out_groups;
  for (size_t row = 0, to = 0; row < static_cast<size_t>(out.rows); ++row) {
    for (int group = 0; group < out_groups; ++group, ++to) {
      const size_t from = row * stored_groups + group / repeats;
      out.scales[to] = scales[from];
      if (!scheme_.symmetric) out.offsets[to] = static_cast<float>(-zero_points[from]) * scales[from];
    }
  }
  return out;
}

}  // namespace lockstep
