#include <algorithm>
#include <atomic>

#include "engine/inference/checkpoint/quantised/affine_source.h"
#include "engine/inference/checkpoint/quantised/packings.h"
#include "engine/inference/checkpoint/quantised/unpack.h"

namespace lockstep {
namespace {

struct QweightParts {
  QweightLayout layout;
  Part codes;                       ///< GPTQ: [inputs / codes of a word][outputs]. AWQ: [inputs][outputs / 8].
  Part scales;                      ///< [groups][outputs]
  std::optional<Part> group_index;  ///< [inputs]
};

/// Some outputs are a band of columns in every part. The codes are read a few rows of that band at a time, and
/// transposed while those are in the cache.
class QweightSource : public AffineSource {
 public:
  /// `zero_points` is [groups][outputs / codes of a word].
  QweightSource(QuantScheme scheme, MatrixShape shape, QweightParts parts, std::optional<Part> zero_points)
      : AffineSource(scheme, shape, std::move(zero_points)), parts_(std::move(parts)), bits_(bits_of(scheme.code)) {}

 private:
  int per_word() const { return 32 / bits_; }

  /// The columns that hold these outputs, where a word holds several.
  Range words_of(Range rows) const { return {rows.begin / per_word(), ceil_div(rows.end, per_word())}; }

  void read_codes(Range rows, int8_t* codes) const override {
    if (!is_begun_.exchange(true)) parts_.codes.file().prefetch(parts_.codes.span());
    if (parts_.group_index && !is_in_order_) check_order(*parts_.group_index);
    if (parts_.layout == QweightLayout::Awq) return read_awq_codes(rows, codes);

    std::vector<uint32_t> words(static_cast<size_t>(kColumnWords) * rows.size());
    for (int first = 0; first < parts_.codes.rows(); first += kColumnWords) {
      const Range band{first, std::min(first + kColumnWords, parts_.codes.rows())};
      const Range inputs_of_band = band.scaled(per_word());
      parts_.codes.read(band, rows, words.data());
      unpack_columns(words.data(), rows.size(), rows.size(), bits_, inputs_of_band.size(), codes + inputs_of_band.begin,
                     inputs());
    }
  }

  void read_awq_codes(Range rows, int8_t* codes) const {
    constexpr int kBandInputs = kColumnWords * 8;
    const Range columns = words_of(rows);
    const size_t stride = size_t{8} * columns.size();
    std::vector<uint32_t> stored(kColumnWords * stride);
    std::vector<uint32_t> words(stored.size());
    for (int first = 0; first < inputs(); first += kBandInputs) {
      const Range band{first, std::min(first + kBandInputs, inputs())};
      parts_.codes.read(band, columns, stored.data());
      for (size_t at = 0; at < stored.size(); at += stride)
        transpose_awq_words(&stored[at], columns.size(), &words[at]);
      unpack_columns(&words[rows.begin % 8], stride, rows.size(), bits_, band.size(), codes + first, inputs());
    }
  }

  void check_order(const Part& group_index) const {
    const std::vector<int32_t> group_of = group_index.read<int32_t>({0, inputs()}, {0, 1});
    for (int input = 0; input < inputs(); ++input) {
      if (group_of[input] != (scheme().group > 0 ? input / scheme().group : 0)) {
        throw group_index.error(kActOrderFault);
      }
    }
    is_in_order_ = true;
  }

  std::vector<float> read_scales(Range rows) const override {
    const std::vector<float> stored = parts_.scales.read_scales({0, groups()}, rows);
    return by_row(rows, [&](int row, size_t group) { return stored[group * rows.size() + (row - rows.begin)]; });
  }

  std::vector<int> read_zero_points(const Part& stored, Range rows) const override {
    const Range columns = words_of(rows);
    const std::vector<uint32_t> words = stored.read<uint32_t>({0, groups()}, columns);
    const int bias = (1 << (bits_ - 1)) - (parts_.layout == QweightLayout::Gptq ? 1 : 0);
    const int count = per_word();
    return by_row(rows, [&](int row, size_t group) {
      const int place = parts_.layout == QweightLayout::Awq ? kAwqNibbleOf[row % 8] : row % count;
      const uint32_t word = words[group * columns.size() + (row / count - columns.begin)];
      return static_cast<int>(word >> (place * bits_) & ((1U << bits_) - 1)) - bias;
    });
  }

  QweightParts parts_;
  int bits_;
  mutable std::atomic<bool> is_begun_ = false;
  mutable std::atomic<bool> is_in_order_ = false;
};

}  // namespace

QuantisedMatrix open_qweight(ModuleParts& parts) {
  const QweightLayout layout = parts.settings().qweight;
  const bool is_awq = layout == QweightLayout::Awq;
  const Part codes = parts.take("qweight", {"I32"});
  if (layout == QweightLayout::None) {
    throw codes.error(fmt::format("is of GPTQ or AWQ, but {} names neither", parts.settings().file_name));
  }
  const Part scales = parts.take_scales("scales");
  const std::optional<Part> zero_points =
      is_awq ? parts.take_if_present("qzeros", {"I32"}) : parts.take("qzeros", {"I32"});
  const std::optional<Part> group_index = parts.take_if_present("g_idx", {"I32"});
  codes.require_dimensions(2);

  // Matrices of one checkpoint may differ in their bits, which only the width of the zero points shows.
  const int outputs = is_awq ? codes.columns() * 8 : codes.columns();
  const Code code = !is_awq && zero_points->columns() > ceil_div(outputs, 8) ? Code::Int8 : Code::Int4;
  const int per_word = 32 / bits_of(code);
  const MatrixShape shape{outputs, is_awq ? codes.rows() : codes.rows() * per_word};
  scales.require_shape(scales.rows(), outputs);
  if (zero_points) zero_points->require_shape(scales.rows(), ceil_div(outputs, per_word));
  if (group_index) group_index->require_shape(shape.inputs, 1);

  const QuantScheme scheme = parts.scheme_of(code, shape, scales, outputs, scales.rows(), zero_points.has_value());
  return {shape, std::make_shared<QweightSource>(scheme, shape, QweightParts{layout, codes, scales, group_index},
                                                 zero_points)};
}

}  // namespace lockstep
