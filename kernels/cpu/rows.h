#pragma once

#include <cstdint>

#include "engine/inference/backend/batch.h"
#include "engine/inference/backend/matrix.h"

/// Small tools for the rows of a step.
namespace lockstep::cpu {

/// How many of a matrix's `rows` are not the spare rows of a bucket. The CPU computes no others.
inline int live_rows(const Batch& batch, int rows) {
  return batch.bucket > 0 ? static_cast<int>(batch.chunks.size()) : rows;
}

/// Calls `visit(row, token, position)` for each live row.
template <typename Visit>
void for_each_token(const Batch& batch, const Visit& visit) {
  int row = 0;
  for (const SequenceChunk& chunk : batch.chunks) {
    int position = chunk.first_position;
    for (const TokenId token : chunk.tokens) visit(row++, token, position++);
  }
}

/// A row of a float32 matrix.
inline float* floats(const MatrixView& matrix, int row) { return reinterpret_cast<float*>(matrix.row(row)); }

struct Inspection {
  uint64_t digest = 0;  ///< The sum of digest_term().
  bool finite = true;
};

/// What inspecting an element costs, in the elements that ThreadPool::for_each counts.
inline constexpr int64_t kInspectionCost = 8;

/// `elements` are these `columns` of a row of the whole tensor.
Inspection inspect(const void* elements, DType type, Range columns);

}  // namespace lockstep::cpu
