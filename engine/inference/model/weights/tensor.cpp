#include "engine/inference/model/weights/tensor.h"

#include <array>

#include <fmt/core.h>

namespace lockstep {
namespace {

MatrixView vector_at(void* memory, int outputs) {
  return {memory, DType::Float32, 1, outputs, round_up(outputs, kTile)};
}

int64_t vector_bytes(int outputs) { return round_up(vector_at(nullptr, outputs).stride_bytes(), kBufferAlignment); }

MatrixView matrix_at(void* memory, const TensorSpec& tensor) {
  const int64_t stride = tensor.format
                             ? quantised_row_bytes(tensor.format, tensor.type, tensor.inputs) / size_of(tensor.type)
                             : round_up(tensor.inputs, kTile);
  return {memory, tensor.type, tensor.outputs(), tensor.inputs, stride};
}

int64_t matrix_bytes(const MatrixView& matrix) {
  return round_up(round_up(matrix.rows, kTile) * matrix.stride_bytes(), kBufferAlignment);
}

}  // namespace

int count_outputs(const std::vector<TensorPiece>& pieces) {
  int count = 0;
  for (const TensorPiece& piece : pieces) count += piece.outputs.size();
  return count;
}

bool TensorSpec::has_row_scales() const {
  return !is_vector() && (format.has_row_scales || factor != 1 || kind == TensorKind::AdapterB);
}

int TensorSpec::outputs() const { return round_up(count_outputs(pieces), kind == TensorKind::AdapterA ? kTile : 1); }

int64_t TensorSpec::bytes() const {
  if (is_vector()) return vector_bytes(outputs());
  const MatrixView matrix = matrix_at(nullptr, *this);
  return matrix_bytes(matrix) + (has_row_scales() ? vector_bytes(matrix.rows) : 0);
}

Weight TensorSpec::view(void* memory) const {
  if (is_vector()) return {vector_at(memory, outputs())};
  Weight weight{.values = matrix_at(memory, *this), .quantisation = format};
  if (has_row_scales()) {
    weight.scales = vector_at(static_cast<std::byte*>(memory) + matrix_bytes(weight.values), outputs());
  }
  return weight;
}

std::string LocalTensor::stored_name(const TensorPiece& piece) const {
  constexpr std::array kEndings{"weight", "bias", "lora_A.weight", "lora_B.weight"};
  return fmt::format("{}{}.{}", prefix, piece.module.name, kEndings.at(static_cast<size_t>(kind)));
}

std::vector<int64_t> LocalTensor::stored_shape(const TensorPiece& piece) const {
  const int64_t stored_outputs = int64_t{piece.total_outputs} * piece.module.fused_count;
  if (is_vector()) return {stored_outputs};
  if (kind == TensorKind::AdapterB) return {stored_outputs, piece.adapter_inputs.size()};
  if (piece.module.transposed) return {inputs, stored_outputs};
  return {stored_outputs, inputs};
}

}  // namespace lockstep
