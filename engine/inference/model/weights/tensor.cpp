#include "engine/inference/model/weights/tensor.h"

#include <fmt/core.h>

namespace lockstep {
namespace {

int64_t padded_bytes(DType type, int outputs, int inputs) {
  const int64_t elements = int64_t{round_up(outputs, kTile)} * (inputs == 0 ? 1 : round_up(inputs, kTile));
  return round_up(elements * size_of(type), kBufferAlignment);
}

MatrixView vector_at(void* memory, int outputs) {
  return {memory, DType::Float32, 1, outputs, round_up(outputs, kTile)};
}

}  // namespace

int TensorSpec::outputs() const {
  int count = 0;
  for (const TensorPiece& piece : pieces) count += piece.outputs.size();
  return count;
}

int64_t TensorSpec::bytes() const {
  const int64_t scale_bytes = format.scales == Scales::PerRow ? padded_bytes(DType::Float32, outputs(), 0) : 0;
  return padded_bytes(format.element, outputs(), inputs) + scale_bytes;
}

Weight TensorSpec::view(void* memory) const {
  if (is_vector()) return {vector_at(memory, outputs())};
  Weight weight{{memory, format.element, outputs(), inputs, round_up(inputs, kTile)}};
  if (format.scales == Scales::PerRow) {
    weight.scales =
        vector_at(static_cast<std::byte*>(memory) + padded_bytes(format.element, outputs(), inputs), outputs());
  }
  return weight;
}

std::string LocalTensor::stored_name(const TensorPiece& piece) const {
  return fmt::format("{}{}.{}", prefix, piece.module.name, is_bias ? "bias" : "weight");
}

std::vector<int64_t> LocalTensor::stored_shape(const TensorPiece& piece) const {
  const int64_t stored_outputs = int64_t{piece.total_outputs} * piece.module.fused_count;
  if (is_vector()) return {stored_outputs};
  if (piece.module.transposed) return {inputs, stored_outputs};
  return {stored_outputs, inputs};
}

}  // namespace lockstep
