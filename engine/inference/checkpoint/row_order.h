#pragma once

namespace lockstep {

/// Where a file keeps the rows of a matrix, or the elements of a vector, that transformers has in order.
struct RowOrder {
  /// If not 0, in each head of this size the two rows that RoPE rotates together are neighbours, and not half a head
  /// apart.
  int interleaved_head = 0;

  /// Whether any row has moved.
  explicit operator bool() const { return interleaved_head > 0; }

  int stored_row(int row) const {
    if (interleaved_head == 0) return row;
    const int half = interleaved_head / 2;
    const int in_head = row % interleaved_head;
    return row - in_head + 2 * (in_head % half) + in_head / half;
  }
};

}  // namespace lockstep
