#include <algorithm>
#include <cmath>

#include "engine/inference/checkpoint/quantised/packings.h"
#include "engine/inference/checkpoint/quantised/unpack.h"

namespace lockstep {
namespace {

constexpr QuantFormat kNvfp4Format{.code = Code::E2M1, .scale = GroupScale::E4M3, .group = 16, .has_row_scales = true};

/// NVFP4's one scale for the matrix.
struct GlobalScale {
  Part part;
  bool divides;

  float read_factor() const {
    const float stored = part.read_scales({0, 1}, {0, 1}).front();
    const float factor = divides ? 1 / stored : stored;
    if (!std::isfinite(factor)) throw part.error("holds a scale that is too small to divide by");
    return factor;
  }
};

/// Two E2M1 codes in each byte, output after output, and a byte of scale for each group.
class Fp4Source : public QuantisedSource {
 public:
  Fp4Source(Part codes, Part scales, std::optional<GlobalScale> global_scale)
      : codes_(std::move(codes)), scales_(std::move(scales)), global_scale_(std::move(global_scale)) {}

  QuantFormat format() const override { return global_scale_ ? kNvfp4Format : kMxfp4Format; }

  QuantisedRows read(Range rows) const override {
    QuantisedRows out(format(), rows.size(), 2 * codes_.columns());
    const std::vector<uint8_t> bytes = codes_.read<uint8_t>(rows, codes_.all_columns());
    for (size_t first = 0; first < bytes.size(); first += codes_.columns()) {
      unpack_codes(&bytes[first], 4, 0, out.inputs, &out.codes[2 * first]);
    }

    scales_.read(rows, scales_.all_columns(), out.scale_codes.data());
    // NVFP4's scales have no sign, and 255 is NaN in both types.
    const uint8_t limit = global_scale_ ? 0x7F : 0xFF;
    if (std::ranges::any_of(out.scale_codes, [&](int8_t code) { return static_cast<uint8_t>(code) >= limit; })) {
      throw scales_.error("holds a scale that is NaN or negative");
    }
    if (global_scale_) std::ranges::fill(out.row_scales, global_scale_->read_factor());
    return out;
  }

 private:
  Part codes_;
  Part scales_;
  std::optional<GlobalScale> global_scale_;
};

}  // namespace

QuantisedMatrix open_fp4(ModuleParts& parts, std::string_view codes_ending) {
  const bool has_blocks = codes_ending == "blocks";  // [outputs][groups][16]
  const Part codes = parts.take(codes_ending, {"U8"});
  codes.require_dimensions(has_blocks ? 3 : 2);
  const Part scales = has_blocks ? parts.take("scales", {"U8"}) : parts.take("weight_scale", {"F8_E4M3", "U8"});
  const MatrixShape shape{codes.rows(), 2 * codes.columns()};

  std::optional<GlobalScale> global_scale;
  if (scales.is("F8_E4M3")) {
    const bool divides = codes_ending == "weight_packed";
    global_scale = {parts.take_scales(divides ? "weight_global_scale" : "weight_scale_2"), divides};
    global_scale->part.require_shape(1, 1);
  }
  const auto source = std::make_shared<Fp4Source>(codes, scales, global_scale);
  scales.require_shape(shape.outputs, ceil_div(shape.inputs, source->format().group));
  parts.scheme_of(Code::E2M1, shape, scales, scales.rows(), scales.columns(), false);  // The settings must name it.
  return {shape, source};
}

}  // namespace lockstep
