#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/core.h>

#include "engine/diagnosis/selftest/bench.h"
#include "engine/diagnosis/selftest/quantised_values.h"

namespace lockstep::selftest {
namespace {

constexpr int kReferenceRows = 4;

struct Shape {
  int inputs;
  int outputs;
  int rows;
  Activation activation = Activation::None;
  bool gated = false;
};

// Ragged edges; more inputs than one segment takes; and enough outputs to reach every part of a large GPU.
constexpr std::array kShapes{Shape{1048, 150, 200, Activation::Silu, true}, Shape{8200, 48, 40, Activation::GeluTanh},
                             Shape{64, 16400, 20}};

// The layouts are many, so they share one small shape.
constexpr Shape kLayoutShape{456, 54, 140, Activation::Silu, true};

Layer random_layer(const Shape& shape, const QuantFormat& format, DType type, DeviceKind device) {
  Layer layer;
  if (format) {
    layer = random_quantised_layer(format, shape.outputs, shape.inputs, shape.gated, type, device);
  } else {
    const float spread = 6 / std::sqrt(static_cast<float>(shape.inputs));
    layer.weight = random_values(shape.outputs, shape.inputs, 2, type, spread);
    if (shape.gated) layer.gate = random_values(shape.outputs, shape.inputs, 4, type, spread);
  }
  layer.bias = random_values(1, shape.outputs, 1, DType::Float32);
  layer.activation = shape.activation;
  return layer;
}

/// A layer in a back end's memory: whole, and in two slices.
class LoadedLayer {
 public:
  static constexpr size_t kWhole = 0;

  LoadedLayer(Bench& bench, Layer host_layer, int rows, DType type)
      : layer(std::move(host_layer)), x(random_values(rows, layer.weight.columns, 6, type)), bench_(bench) {
    const int outputs = layer.weight.rows;
    const int cut = outputs / 3 / kTile * kTile;
    parts = {{{0, outputs}, {0, cut}, {cut, outputs}}};
    for (size_t part = 0; part < parts.size(); ++part) {
      linears_[part] = upload(bench.backend(), layer, parts[part], type, rows);
      outs_[part] = upload(bench.backend(), Values(rows, parts[part].size()), DType::Float32);
    }
    in_ = upload(bench.backend(), x, type);
  }

  /// Of these rows of `x`.
  Values compute(size_t part, Range rows) const {
    const MatrixView out = outs_[part].first_rows(rows.size());
    return bench_.run(prompt_of(rows.size()), out,
                      [&](Operations& ops) { ops.linear(out, in_.sub_rows(rows), linears_[part]); });
  }

  std::string name() const {
    return fmt::format("{}{} inputs, {} outputs",
                       layer.quantised_weight ? name_of(layer.quantised_weight->format) + ", " : "",
                       layer.weight.columns, layer.weight.rows);
  }

  Layer layer;
  Values x;
  std::array<Range, 3> parts;

 private:
  Bench& bench_;
  std::array<Linear, 3> linears_;
  std::array<MatrixView, 3> outs_;
  MatrixView in_;
};

class GemmChecks {
 public:
  GemmChecks(const BackendMaker& make_backend, DeviceKind device, DType type, std::string_view subject)
      : make_backend_(make_backend),
        device_(device),
        type_(type),
        right_(type, fmt::format("{} match the reference", subject)),
        batches_(type, fmt::format("{} have the same bits in any batch", subject)),
        slices_(type, fmt::format("{} have the same bits in any slice", subject)) {}

  /// The formats share a back end, since a GPU is slow to open.
  void add(const Shape& shape, const std::vector<QuantFormat>& formats) {
    Bench bench(make_backend_, {.type = type_,
                                .rows = shape.rows,
                                .sequences = 1,
                                .context = shape.rows,
                                .query_heads = 1,
                                .head_size = kTile,
                                .vocabulary = kTile,
                                .gemm_elements = int64_t{2} * shape.rows * round_up(shape.outputs, kTile),
                                .quantised_weights = static_cast<bool>(formats.front()),
                                .gemm_inputs = round_up(shape.inputs, kSuperblock)});
    std::vector<LoadedLayer> layers;
    layers.reserve(formats.size());
    for (const QuantFormat& format : formats) {
      Shape fitted = shape;
      fitted.inputs = fitting_inputs(format, shape.inputs);
      layers.emplace_back(bench, random_layer(fitted, format, type_, device_), shape.rows, type_);
    }
    for (const LoadedLayer& layer : layers) check(layer);
  }

  std::vector<Check> results() const { return {right_.check(), batches_.check(), slices_.check()}; }

 private:
  void check(const LoadedLayer& loaded) {
    const std::string name = loaded.name();
    const int all_rows = loaded.x.rows;
    const Values all = loaded.compute(LoadedLayer::kWhole, {0, all_rows});
    const Range checked{0, kReferenceRows};
    const Values inputs = multiplied_inputs(loaded.x.sub_rows(checked), loaded.layer, type_, device_);
    const Reference expected = linear_reference(inputs, loaded.layer);
    right_.note(find_errors(all.sub_rows(checked), DType::Float32, expected), name);
    for (const int count : {1, 2, 9, 16, 17, 39, 130}) {
      if (count > all_rows) break;
      const Range rows{all_rows - count, all_rows};
      batches_.note(find_changed_bits(loaded.compute(LoadedLayer::kWhole, rows), all.sub_rows(rows)),
                    fmt::format("{}, the last {} rows alone", name, count));
    }
    for (const Range rows : {Range{0, 1}, Range{0, all_rows}}) {
      for (const size_t part : {1, 2}) {
        slices_.note(find_changed_bits(loaded.compute(part, rows), all.part(rows, loaded.parts[part])),
                     fmt::format("{}, the slice from {}, {} rows", name, loaded.parts[part].begin, rows.size()));
      }
    }
  }

  const BackendMaker& make_backend_;
  DeviceKind device_;
  DType type_;
  Findings right_;
  Findings batches_;
  Findings slices_;
};

}  // namespace

std::vector<Check> check_gemm(const BackendMaker& make_backend, DeviceKind device, DType type) {
  GemmChecks checks(make_backend, device, type, "products");
  for (const Shape& shape : kShapes) checks.add(shape, {QuantFormat{}});
  return checks.results();
}

std::vector<Check> check_quantised_gemm(const BackendMaker& make_backend, DeviceKind device, DType type) {
  GemmChecks checks(make_backend, device, type, "products with quantised weights");
  for (const Shape& shape : kShapes) checks.add(shape, {{.code = Code::Int8, .has_row_scales = true}});
  checks.add(kLayoutShape, all_layouts());
  return checks.results();
}

}  // namespace lockstep::selftest
