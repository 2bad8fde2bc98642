#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "engine/api/quantised_rows.h"
#include "engine/inference/backend/weight.h"

namespace lockstep::cpu {

/// A step is the kTile consecutive inputs that go to different partial sums.
inline constexpr int kChunkSteps = kQuantChunk / kTile;

/// Integer codes are stored in blocks of this many inputs, as pairs of neighbours.
inline constexpr int kBlockInputs = 32;
inline constexpr int kBlockPairs = kBlockInputs / 2;
inline constexpr int kChunkBlocks = kQuantChunk / kBlockInputs;

/// A 16-bit word for the first and the second input of a pair, in each row of a tile: [row][2].
using Plane = std::array<int16_t, 2 * kTile>;
inline constexpr int kPlaneBits = 16;

/// kTile rows of a quantised weight in the CPU's order, which a GEMM reads from start to end, with a vector across
/// rows. Each chunk of kQuantChunk inputs has its codes, and then its scales and any offsets as [group][row]. With
/// GroupScale::TwoLevel a float16 for each row follows: the superblock's scale in its first chunk, and its minimum in
/// the second.
///
/// E4M3 codes lie as [input][row]. Any other block of codes is as many Planes as a code has bits. The words at one
/// place of these form a little-endian string of bits, which holds a code of each pair in turn.
class PackedTile {
 public:
  /// `first_row` is a multiple of kTile.
  PackedTile(MatrixView values, QuantFormat format, int first_row)
      : data_(values.row(first_row)),
        format_(format),
        type_(values.type),
        chunks_(ceil_div(values.columns, kQuantChunk)),
        groups_(format.group > 0 ? kQuantChunk / format.group : 0),
        code_bytes_(kQuantChunk / 8 * bits_of(format.code)),
        group_bytes_(kTile * (format.scale == GroupScale::Float ? size_of(type_) : 1)),
        chunk_bytes_(kTile * (code_bytes_ + chunk_scale_bytes(format, type_))) {}

  const QuantFormat& format() const { return format_; }
  DType type() const { return type_; }
  int chunks() const { return chunks_; }
  int groups() const { return groups_; }  ///< In a chunk.
  int64_t chunk_bytes() const { return chunk_bytes_; }

  std::byte* codes(int chunk) const { return data_ + chunk * chunk_bytes_; }
  std::byte* scales(int chunk, int group) const { return codes(chunk) + kTile * code_bytes_ + group * group_bytes_; }
  std::byte* offsets(int chunk, int group) const { return scales(chunk, groups_ + group); }
  std::byte* superblock_scales(int chunk) const { return superblock_half(chunk & ~1); }
  std::byte* superblock_minima(int chunk) const { return superblock_half(chunk | 1); }

 private:
  static_assert(kSuperblock == 2 * kQuantChunk);

  std::byte* superblock_half(int chunk) const { return codes(chunk + 1) - kTile * sizeof(uint16_t); }

  std::byte* data_;
  QuantFormat format_;
  DType type_;
  int chunks_;
  int groups_;
  int64_t code_bytes_;
  int64_t group_bytes_;
  int64_t chunk_bytes_;
};

/// Backend::upload_packed.
void pack(MatrixView target, const QuantisedRows& rows);

}  // namespace lockstep::cpu
