#pragma once

#include <cstddef>
#include <vector>

#include "engine/api/quantised_rows.h"
#include "engine/inference/backend/weight.h"

/// How quantised weights lie on a GPU: as the operands of tensor-core steps, so that a lane loads whole words and every
/// shift or mask serves two weights.
///
/// A tile of 16 rows is a run of chunks of kQuantChunk inputs. A chunk holds its codes, then its scales and its
/// offsets, each as [group][row % 8][row / 8], and last, with two-level scales, one float16 for each row: the
/// superblock's scale in its first chunk, and its minimum in the second.
namespace lockstep::cuda {

inline constexpr int kChunkSteps = kQuantChunk / kTile;

/// The registers of operand A (tensor_core.cuh) that a lane fills from a chunk. Each has two neighbouring weights.
inline constexpr int kChunkPairs = 4 * kChunkSteps;

/// Where a weight belongs in the operands of its chunk.
struct OperandPlace {
  int lane;
  int pair;
  int half;

  LOCKSTEP_HOST_DEVICE static constexpr OperandPlace of(int row, int input) {
    return {row % 8 * 4 + input % 8 / 2, input / 8 * 2 + row / 8, input % 2};
  }
};

/// Codes of 5 and 6 bits lie in two planes: their low four bits, then the rest. Other codes have one plane. A pair's
/// weights are at the same place in the two halves of a word, and a lane's words are in vectors of up to four.
struct Plane {
  int bits;

  LOCKSTEP_HOST_DEVICE static constexpr Plane low(Code code) { return {bits_of(code) == 8 ? 8 : 4}; }
  LOCKSTEP_HOST_DEVICE static constexpr Plane high(Code code) { return {bits_of(code) - low(code).bits}; }

  LOCKSTEP_HOST_DEVICE constexpr int bytes() const { return kTile * kQuantChunk * bits / 8; }
  LOCKSTEP_HOST_DEVICE constexpr int lane_words() const { return kChunkPairs * bits / 16; }
  LOCKSTEP_HOST_DEVICE constexpr int word_of(int pair) const { return pair * bits / 16; }
  LOCKSTEP_HOST_DEVICE constexpr int shift_of(int pair) const { return pair * bits % 16; }

  /// Among all the words of the plane.
  LOCKSTEP_HOST_DEVICE constexpr int index_of(int lane, int word) const {
    const int vector = bits == 1 ? 2 : 4;
    return (word / vector * 32 + lane) * vector + word % vector;
  }
};

/// Integers of under 8 bits are stored with this added, which makes them unsigned.
LOCKSTEP_HOST_DEVICE constexpr int bias_of(Code code) {
  return code == Code::Int4 || code == Code::Int5 || code == Code::Int6 ? 1 << (bits_of(code) - 1) : 0;
}

/// The parts of a chunk, in bytes from its start.
struct ChunkLayout {
  int scales = 0;
  int offsets = 0;
  int superblock = 0;
  int bytes = 0;

  LOCKSTEP_HOST_DEVICE static constexpr ChunkLayout of(QuantFormat format, DType type) {
    const int codes = Plane{bits_of(format.code)}.bytes();
    const int groups = format.scale == GroupScale::None ? 0 : kQuantChunk / format.group;
    const int bytes = codes + kTile * chunk_scale_bytes(format, type);
    return {codes, codes + kTile * groups * (format.scale == GroupScale::Float ? size_of(type) : 1), bytes - 2 * kTile,
            bytes};
  }

  /// A row's element among the scales, the offsets or the superblock's numbers.
  LOCKSTEP_HOST_DEVICE static constexpr int index_of(int row, int group = 0) {
    return group * kTile + row % 8 * 2 + row / 8;
  }
};

/// Whole tiles, for a job of this type.
std::vector<std::byte> pack(const QuantisedRows& rows, DType type);

}  // namespace lockstep::cuda
