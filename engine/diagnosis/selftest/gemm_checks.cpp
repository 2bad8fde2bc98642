#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/core.h>

#include "engine/diagnosis/selftest/bench.h"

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

// Ragged edges; more inputs than one chunk takes; and enough outputs to reach every part of a large GPU.
constexpr std::array kShapes{Shape{1048, 150, 200, Activation::Silu, true}, Shape{8200, 48, 40, Activation::GeluTanh},
                             Shape{64, 16400, 20}};

Layer random_layer(const Shape& shape, DType type, bool int8_weights) {
  const float spread = 6 / std::sqrt(static_cast<float>(shape.inputs));
  const auto fill = [&](Values& weight, Values& scale, uint64_t seed) {
    weight = random_values(shape.outputs, shape.inputs, seed, type, int8_weights ? 127 : spread);
    if (!int8_weights) return;
    for (float& value : weight.elements) value = std::round(value);
    scale = random_values(1, shape.outputs, seed + 1, DType::Float32, spread / 254, spread / 127);
  };
  Layer layer{.bias = random_values(1, shape.outputs, 1, DType::Float32), .activation = shape.activation};
  fill(layer.weight, layer.scale, 2);
  if (shape.gated) fill(layer.gate, layer.gate_scale, 4);
  return layer;
}

}  // namespace

std::vector<Check> check_gemm(const BackendMaker& make_backend, DType type, bool int8_weights) {
  const char* what = int8_weights ? "products with int8 weights" : "products";
  Findings right(type, fmt::format("{} match the reference", what));
  Findings batches(type, fmt::format("{} have the same bits in any batch", what));
  Findings slices(type, fmt::format("{} have the same bits in any slice", what));
  for (const Shape& shape : kShapes) {
    Bench bench(make_backend, {.type = type,
                               .rows = shape.rows,
                               .sequences = 1,
                               .context = shape.rows,
                               .query_heads = 1,
                               .head_size = kTile,
                               .vocabulary = kTile,
                               .gemm_elements = int64_t{2} * shape.rows * round_up(shape.outputs, kTile),
                               .quantised_weights = int8_weights});
    const Layer layer = random_layer(shape, type, int8_weights);
    const Values x = random_values(shape.rows, shape.inputs, 6, type);
    const int cut = shape.outputs / 3 / kTile * kTile;
    const std::array<Range, 3> parts{{{0, shape.outputs}, {0, cut}, {cut, shape.outputs}}};
    std::array<Linear, 3> linears;
    std::array<MatrixView, 3> outs;
    for (size_t part = 0; part < parts.size(); ++part) {
      linears[part] = upload(bench.backend(), layer, parts[part], int8_weights ? DType::Int8 : type, shape.rows);
      outs[part] = upload(bench.backend(), Values(shape.rows, parts[part].size()), DType::Float32);
    }
    const MatrixView in = upload(bench.backend(), x, type);
    const auto linear = [&](size_t part, Range rows) {
      const MatrixView out = outs[part].first_rows(rows.size());
      return bench.run(prompt_of(rows.size()), out,
                       [&](Operations& ops) { ops.linear(out, in.sub_rows(rows), linears[part]); });
    };

    const std::string name = fmt::format("{} inputs, {} outputs", shape.inputs, shape.outputs);
    const Values all = linear(0, {0, shape.rows});
    const Range checked{0, kReferenceRows};
    right.note(find_errors(all.sub_rows(checked), DType::Float32, linear_reference(x.sub_rows(checked), layer)), name);
    for (const int count : {1, 2, 9, 16, 17, 39, 130}) {
      if (count > shape.rows) break;
      const Range rows{shape.rows - count, shape.rows};
      batches.note(find_changed_bits(linear(0, rows), all.sub_rows(rows)),
                   fmt::format("{}, the last {} rows alone", name, count));
    }
    for (const Range rows : {Range{0, 1}, Range{0, shape.rows}}) {
      for (const size_t part : {1, 2}) {
        slices.note(find_changed_bits(linear(part, rows), all.part(rows, parts[part])),
                    fmt::format("{}, the slice from {}, {} rows", name, parts[part].begin, rows.size()));
      }
    }
  }
  return {right.check(), batches.check(), slices.check()};
}

}  // namespace lockstep::selftest
