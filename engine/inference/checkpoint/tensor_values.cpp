#include "engine/inference/checkpoint/tensor_values.h"

#include <algorithm>
#include <cstring>
#include <tuple>
#include <vector>

namespace lockstep {

bool have_same_values(const Checkpoint& checkpoint, const StoredTensor& one, const StoredTensor& other) {
  if (one.shape != other.shape || !one.type || !other.type) return false;
  // PyTorch's format keeps tied weights as two names for one storage.
  const auto place = [](const StoredTensor& each) { return std::tie(each.file, each.offset, each.strides, each.type); };
  if (place(one) == place(other) || checkpoint.is_remote(one) || checkpoint.is_remote(other)) return true;

  constexpr int kBlockElements = 1 << 18;
  const DType type = one.type == other.type ? *one.type : DType::Float32;
  const int rows = one.shape.size() == 1 ? 1 : static_cast<int>(one.shape.front());
  const int columns = static_cast<int>(one.shape.back());
  const int block_rows = std::min(rows, ceil_div(kBlockElements, columns));
  const size_t row_bytes = static_cast<size_t>(columns) * size_of(type);
  std::vector<char> of_one(block_rows * row_bytes);
  std::vector<char> of_other(of_one.size());
  for (int first = 0; first < rows; first += block_rows) {
    const Range block{first, std::min(first + block_rows, rows)};
    checkpoint.read(one, block, {0, columns}, type, of_one.data(), columns);
    checkpoint.read(other, block, {0, columns}, type, of_other.data(), columns);
    if (std::memcmp(of_one.data(), of_other.data(), block.size() * row_bytes) != 0) return false;
  }
  return true;
}

bool is_all_zero(const Checkpoint& checkpoint, const StoredTensor& vector) {
  if (!vector.type) return false;
  if (checkpoint.is_remote(vector)) return true;
  const int size = static_cast<int>(vector.shape.back());
  std::vector<float> values(size);
  checkpoint.read(vector, {0, 1}, {0, size}, DType::Float32, values.data(), size);
  return std::ranges::all_of(values, [](float value) { return value == 0; });
}

}  // namespace lockstep
