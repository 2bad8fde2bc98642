#include "engine/inference/backend/gather.h"

#include <algorithm>

namespace lockstep {

int64_t GatherLayout::row_bytes() const {
  int widest = 0;
  for (const Range& slice : slices) widest = std::max(widest, slice.size());
  const int64_t trailer_bytes = ranks() > 1 ? sizeof(ChecksumTrailer) : 0;
  return int64_t{round_up(widest, kTile)} * size_of(type) + trailer_bytes;
}

MatrixView Gather::slot(int index) const {
  return {static_cast<std::byte*>(slots) + index * layout->slot_bytes(rows), layout->type, rows,
          layout->slices[index].size(), layout->row_bytes() / size_of(layout->type)};
}

int64_t transfer_row_bytes(int hidden_size) {
  return int64_t{round_up(hidden_size, kTile)} * size_of(DType::Float32) + int64_t{sizeof(ChecksumTrailer)};
}

}  // namespace lockstep
