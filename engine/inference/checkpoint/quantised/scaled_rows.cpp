#include "engine/inference/checkpoint/quantised/affine_source.h"
#include "engine/inference/checkpoint/quantised/packings.h"
#include "engine/inference/checkpoint/quantised/unpack.h"

namespace lockstep {
namespace {

/// Codes are stored output after output: bytes as they are, or unsigned integers in words. Scales are [blocks of
/// outputs][groups]. Zero points are the same in signed bytes, or else unsigned, with several blocks in each word.
class ScaledRowsSource : public AffineSource {
 public:
  ScaledRowsSource(QuantScheme scheme, MatrixShape shape, Part codes, Part scales, std::optional<Part> zero_points)
      : AffineSource(scheme, shape, std::move(zero_points)), codes_(std::move(codes)), scales_(std::move(scales)) {}

 private:
  int block_of(int row) const { return scheme().block_rows > 0 ? row / scheme().block_rows : 0; }
  Range blocks_of(Range rows) const { return {block_of(rows.begin), block_of(rows.end - 1) + 1}; }

  void read_codes(Range rows, int8_t* codes) const override {
    const size_t count = rows.size();
    if (!codes_.is("I32")) {
      codes_.read(rows, codes_.all_columns(), codes);
      if (scheme().code == Code::E4M3 && has_e4m3_nan({codes, count * inputs()})) throw codes_.error("holds NaN");
      return;
    }
    const int bits = bits_of(scheme().code);
    const std::vector<uint32_t> words = codes_.read<uint32_t>(rows, codes_.all_columns());
    for (size_t row = 0; row < count; ++row) {
      unpack_codes(&words[row * codes_.columns()], bits, 1 << (bits - 1), inputs(), codes + row * inputs());
    }
  }

  std::vector<float> read_scales(Range rows) const override {
    const Range blocks = blocks_of(rows);
    const size_t width = groups();
    const std::vector<float> stored = scales_.read_scales(blocks, scales_.all_columns());
    return by_row(rows, [&](int row, int group) { return stored[(block_of(row) - blocks.begin) * width + group]; });
  }

  std::vector<int> read_zero_points(const Part& stored, Range rows) const override {
    const Range blocks = blocks_of(rows);
    const size_t width = groups();
    if (!stored.is("I32")) {
      const std::vector<int8_t> bytes = stored.read<int8_t>(blocks, stored.all_columns());
      return by_row(rows,
                    [&](int row, int group) { return int{bytes[(block_of(row) - blocks.begin) * width + group]}; });
    }
    const int bits = bits_of(scheme().code);
    const int per_word = 32 / bits;
    const Range word_rows{blocks.begin / per_word, ceil_div(blocks.end, per_word)};
    const std::vector<uint32_t> words = stored.read<uint32_t>(word_rows, stored.all_columns());
    return by_row(rows, [&](int row, int group) {
      const int block = block_of(row);
      const uint32_t word = words[(block / per_word - word_rows.begin) * width + group];
      return static_cast<int>(word >> (block % per_word * bits) & ((1U << bits) - 1)) - (1 << (bits - 1));
    });
  }

  Part codes_;
  Part scales_;
};

QuantisedMatrix open_scaled_rows(ModuleParts& parts, const Part& codes, Code code, MatrixShape shape) {
  if (const std::optional<Part> order = parts.take_if_present("weight_g_idx", {"I32", "I64"})) {
    throw order->error(kActOrderFault);
  }
  // Despite its name, weight_scale_inv multiplies too.
  const Part scales = parts.take_scales(parts.has("weight_scale_inv") ? "weight_scale_inv" : "weight_scale");
  // For floats, whose schemes are all symmetric, older writers left a zero point of that type.
  const std::optional<Part> zero_points = code == Code::E4M3
                                              ? parts.take_if_present("weight_zero_point", {"F8_E4M3"})
                                              : parts.take_if_present("weight_zero_point", {"I32", "I8"});
  const QuantScheme scheme =
      parts.scheme_of(code, shape, scales, scales.rows(), scales.columns(), zero_points.has_value());
  if (zero_points) {
    const int per_element = zero_points->is("I32") ? 32 / bits_of(code) : 1;
    zero_points->require_shape(ceil_div(scales.rows(), per_element), scales.columns());
  }
  return {shape, std::make_shared<ScaledRowsSource>(scheme, shape, codes, scales, zero_points)};
}

}  // namespace

QuantisedMatrix open_packed_integers(ModuleParts& parts, MatrixShape shape) {
  const Part codes = parts.take("weight_packed", {"I32"});
  const Code code = codes.columns() > ceil_div(shape.inputs, 8) ? Code::Int8 : Code::Int4;
  codes.require_shape(shape.outputs, ceil_div(shape.inputs, 32 / bits_of(code)));
  return open_scaled_rows(parts, codes, code, shape);
}

QuantisedMatrix open_bytes(ModuleParts& parts) {
  const Part codes = parts.take("weight", {"F8_E4M3", "I8"});
  codes.require_dimensions(2);
  return open_scaled_rows(parts, codes, codes.is("I8") ? Code::Int8 : Code::E4M3, {codes.rows(), codes.columns()});
}

}  // namespace lockstep
