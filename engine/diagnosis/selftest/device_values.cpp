#include "engine/diagnosis/selftest/device_values.h"

#include "engine/diagnosis/selftest/quantised_values.h"

namespace lockstep::selftest {

MatrixView upload(Backend& backend, const Values& values, DType type) {
  if (values.rows == 0 && values.columns == 0) return {};
  MatrixView view{nullptr, type, values.rows, values.columns, round_up(values.columns, kTile)};
  view.data = backend.allocate(round_up(values.rows, kTile) * view.stride_bytes());
  write_values(backend, view, values);
  return view;
}

Weight upload(Backend& backend, const QuantisedRows& matrix, Range rows, DType type) {
  const int64_t row_bytes = quantised_row_bytes(matrix.format, type, matrix.inputs);
  const MatrixView values{backend.allocate(round_up(rows.size(), kTile) * row_bytes), type, rows.size(), matrix.inputs,
                          row_bytes / size_of(type)};
  if (!rows.empty()) backend.upload_packed(values, sub_rows(matrix, rows));
  return {.values = values, .quantisation = matrix.format};
}

Linear upload(Backend& backend, const Layer& layer, Range outputs, DType type, int max_rows) {
  const auto bias = [&](const Values& all) {
    return all.rows > 0 ? upload(backend, all.sub_columns(outputs), DType::Float32) : MatrixView{};
  };
  const auto weight = [&](const Values& all, const std::optional<QuantisedRows>& quantised, const Values& scales) {
    if (all.rows == 0) return Weight{};
    Weight own =
        quantised ? upload(backend, *quantised, outputs, type) : Weight{upload(backend, all.sub_rows(outputs), type)};
    own.scales = bias(scales);
    return own;
  };
  const Linear result{weight(layer.weight, layer.quantised_weight, layer.scale), bias(layer.bias),
                      weight(layer.gate, layer.quantised_gate, layer.gate_scale), bias(layer.gate_bias),
                      layer.activation};
  backend.prepare(result, max_rows);
  return result;
}

void write_values(Backend& backend, MatrixView view, const Values& values) {
  if (values.elements.empty()) return;
  std::vector<std::byte> bytes = read_bytes(backend, view.first_rows(values.rows));
  for (int row = 0; row < values.rows; ++row) {
    convert(&values.at(row, 0), DType::Float32, &bytes[row * view.stride_bytes()], view.type, values.columns);
  }
  backend.upload(view.data, bytes.data(), std::ssize(bytes));
}

Values read_values(Backend& backend, MatrixView view) {
  const std::vector<std::byte> bytes = read_bytes(backend, view);
  Values values(view.rows, view.columns);
  for (int row = 0; row < view.rows && view.columns > 0; ++row) {
    convert(&bytes[row * view.stride_bytes()], view.type, &values.at(row, 0), DType::Float32, view.columns);
  }
  return values;
}

std::vector<std::byte> read_bytes(Backend& backend, MatrixView view) {
  std::vector<std::byte> bytes(view.rows * view.stride_bytes());
  if (!bytes.empty()) backend.download(bytes.data(), view.data, std::ssize(bytes));
  return bytes;
}

}  // namespace lockstep::selftest
