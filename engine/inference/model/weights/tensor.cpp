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

std::string expert_name(std::string_view module, int expert) { return fmt::format(fmt::runtime(module), expert); }

int count_outputs(const std::vector<TensorPiece>& pieces) {
  int count = 0;
  for (const auto& [module, total, outputs, adapter_inputs] : pieces) {
    count += module.experts > 0 ? module.experts * round_up(outputs.size(), kTile) : outputs.size();
  }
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

std::vector<LocalTensor> LocalTensor::members() const {
  if (!is_stack()) return {*this};
  std::vector<LocalTensor> all;
  LocalTensor member = *this;
  for (const TensorPiece& piece : pieces) {
    member.pieces = {piece};
    member.pieces.front().module.experts = 0;
    for (member.expert = 0; member.expert < piece.module.experts; ++member.expert) all.push_back(member);
  }
  return all;
}

std::string LocalTensor::stored_name(const TensorPiece& piece) const {
  std::string module = prefix + expert_name(piece.module.name, expert);
  if (piece.module.is_bare) return module;
  constexpr std::array kEndings{"weight", "bias", "lora_A.weight", "lora_B.weight"};
  return fmt::format("{}.{}", module, kEndings.at(static_cast<size_t>(kind)));
}

std::vector<int64_t> LocalTensor::stored_shape(const TensorPiece& piece) const {
  const int64_t stored_outputs = piece.module.fused.total > 0 ? piece.module.fused.total : piece.total_outputs;
  if (const int taps = piece.module.taps; taps > 0) return {stored_outputs / taps, 1, taps};
  if (is_vector()) return {stored_outputs};
  if (kind == TensorKind::AdapterB) return {stored_outputs, piece.adapter_inputs.size()};
  if (piece.module.transposed) return {inputs, stored_outputs};
  return {stored_outputs, inputs};
}

}  // namespace lockstep
