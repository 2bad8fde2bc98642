#include "kernels/cpu/gemm/packed_tile.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace lockstep::cpu {
namespace {

/// The codes of one chunk of a tile, with zeros where the matrix has ended.
using ChunkCodes = std::array<std::array<uint8_t, kQuantChunk>, kTile>;

ChunkCodes codes_of(const QuantisedRows& source, Range rows, int chunk) {
  const int first = chunk * kQuantChunk;
  ChunkCodes codes{};
  for (int row = rows.begin; row < rows.end; ++row) {
    std::memcpy(codes[row - rows.begin].data(), &source.codes[static_cast<size_t>(row) * source.inputs + first],
                std::min(kQuantChunk, source.inputs - first));
  }
  return codes;
}

/// The loops have fixed lengths and local arrays, so that compilers vectorise them.
template <int Bits>
void pack_planes(const ChunkCodes& codes, std::byte* target) {
  for (int block = 0; block < kChunkBlocks; ++block) {
    std::array<std::array<uint8_t, 2 * kTile>, kBlockPairs> pairs;
    for (int row = 0; row < kTile; ++row) {
#pragma GCC unroll 16
      for (int pair = 0; pair < kBlockPairs; ++pair)
        std::memcpy(&pairs[pair][2 * row], &codes[row][block * kBlockInputs + 2 * pair], 2);
    }
    std::array<std::array<uint16_t, 2 * kTile>, Bits> planes{};
#pragma GCC unroll 16
    for (int pair = 0; pair < kBlockPairs; ++pair) {
      const int plane = pair * Bits / kPlaneBits;
      const int shift = pair * Bits % kPlaneBits;
      for (int i = 0; i < 2 * kTile; ++i) {
        const int code = pairs[pair][i] & ((1 << Bits) - 1);
        planes[plane][i] |= code << shift;
        if (shift + Bits > kPlaneBits) planes[plane + 1][i] |= code >> (kPlaneBits - shift);
      }
    }
    std::memcpy(target + block * sizeof planes, planes.data(), sizeof planes);
  }
}

void pack_e4m3(const ChunkCodes& codes, std::byte* target) {
  for (int input = 0; input < kQuantChunk; ++input) {
#pragma GCC unroll 16
    for (int row = 0; row < kTile; ++row) target[input * kTile + row] = std::byte{codes[row][input]};
  }
}

auto code_packer(Code code) {
  if (code == Code::E4M3) return pack_e4m3;
  if (bits_of(code) == 4) return pack_planes<4>;
  if (bits_of(code) == 5) return pack_planes<5>;
  return bits_of(code) == 6 ? pack_planes<6> : pack_planes<8>;
}

/// One column of a tile's rows in `array`, which is [rows][width]. What lies outside it is zero.
template <typename Number>
std::array<Number, kTile> column_of(const std::vector<Number>& array, int width, Range rows, int column) {
  std::array<Number, kTile> numbers{};
  for (int row = rows.begin; row < rows.end && column < width; ++row)
    numbers[row - rows.begin] = array[static_cast<size_t>(row) * width + column];
  return numbers;
}

void pack_scales(const PackedTile& tile, int chunk, const QuantisedRows& source, Range rows) {
  const QuantFormat& format = source.format;
  const auto copy = [](const auto& numbers, std::byte* target) { std::memcpy(target, numbers.data(), sizeof numbers); };
  const int groups = source.groups();
  for (int group = 0; group < tile.groups(); ++group) {
    const auto pack_group = [&](const std::vector<float>& floats, const std::vector<int8_t>& codes, std::byte* target) {
      const int column = chunk * tile.groups() + group;
      if (format.scale != GroupScale::Float) return copy(column_of(codes, groups, rows, column), target);
      convert(column_of(floats, groups, rows, column).data(), DType::Float32, target, tile.type(), kTile);
    };
    pack_group(source.scales, source.scale_codes, tile.scales(chunk, group));
    if (format.has_offsets) pack_group(source.offsets, source.minimum_codes, tile.offsets(chunk, group));
  }
  if (format.scale == GroupScale::TwoLevel && chunk % 2 == 0) {
    const int superblocks = source.inputs / kSuperblock;
    copy(column_of(source.superblock_scales, superblocks, rows, chunk / 2), tile.superblock_scales(chunk));
    copy(column_of(source.superblock_minima, format.has_offsets ? superblocks : 0, rows, chunk / 2),
         tile.superblock_minima(chunk));
  }
}

}  // namespace

void pack(MatrixView target, const QuantisedRows& rows) {
  const auto pack_chunk = code_packer(rows.format.code);
  for (int first_row = 0; first_row < rows.rows; first_row += kTile) {
    const PackedTile tile(target, rows.format, first_row);
    const Range present{first_row, std::min(first_row + kTile, rows.rows)};
    for (int chunk = 0; chunk < tile.chunks(); ++chunk) {
      pack_chunk(codes_of(rows, present, chunk), tile.codes(chunk));
      pack_scales(tile, chunk, rows, present);
    }
  }
}

}  // namespace lockstep::cpu
