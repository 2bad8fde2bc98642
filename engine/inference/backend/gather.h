#pragma once

#include <cstdint>
#include <vector>

#include "engine/inference/backend/matrix.h"

namespace lockstep {

/// Ends every row that crosses a rank, since no transport notices two different collectives being paired.
struct alignas(16) ChecksumTrailer {
  uint64_t digest;      ///< The sum of digest_term() over the row's slice, by the sender.
  uint32_t collective;  ///< The low bits of the collective's number, which fixes step and site.
  uint32_t faulted;     ///< The sender's sticky fault word: 1 once any check of its own or of a peer has failed.
};

/// Where the slices of a split activation lie while they are exchanged: a slot for each rank of the stage, all of one
/// size, `[rank][row][widest slice, trailer]`. A stage of one rank exchanges nothing and has no trailers, so its only
/// slot is the whole activation.
struct GatherLayout {
  DType type = DType::Float32;
  std::vector<Range> slices;  ///< The columns that each rank computes, in the stage's order. Some may be empty.
  int unit = kTile;           ///< On any split, slices start at multiples of this.
  int token_rows = 1;         ///< Rows for each token: experts have one for each choice.

  int ranks() const { return static_cast<int>(slices.size()); }
  int columns() const { return slices.back().end; }

  /// Bytes from one row of a slot to the next. With several ranks, the last of them are the ChecksumTrailer.
  int64_t row_bytes() const;
  int64_t slot_bytes(int rows) const { return rows * row_bytes(); }
  int64_t bytes(int rows) const { return ranks() * slot_bytes(rows); }
};

/// A GatherLayout over memory, for the rows of one step.
struct Gather {
  const GatherLayout* layout = nullptr;
  void* slots = nullptr;
  int rows = 0;
  int tp_rank = 0;         ///< This rank's place in its stage.
  bool of_logits = false;  ///< The rows are of the tokens that get logits, and not of all.

  MatrixView slot(int index) const;
  MatrixView own_slot() const { return slot(tp_rank); }
};

/// Bytes of a hidden row on its way between stages: float32, padded to kTile, then the ChecksumTrailer.
int64_t transfer_row_bytes(int hidden_size);

}  // namespace lockstep
