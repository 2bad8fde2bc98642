#include "kernels/cpu/gemm/packed_tile.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace lockstep::cpu {
namespace {

/// Packs up to kQuantChunk codes. The loops have fixed lengths and local arrays, so that compilers vectorise them.
template <int Bits>
void pack_codes(const int8_t* source, int count, std::byte* target) {
  std::array<std::array<uint8_t, kTile>, kChunkSteps> steps{};
  if (count >= kQuantChunk) {
    std::memcpy(steps.data(), source, kQuantChunk);
  } else {
    std::memcpy(steps.data(), source, count);
  }
  if constexpr (Bits == 8) {
    for (int step = 0; step < kChunkSteps; ++step)
      std::memcpy(target + place_of_step(step) * kTile, &steps[step], kTile);
  } else {
    constexpr int kUpperBits = Bits - 4;
    std::array<std::array<uint8_t, kTile>, Bits> packed{};
    const auto place = [&](int step, int first_bit, int bits, int position) {
      for (int i = 0; i < kTile; ++i)
        packed[position / 8][i] |= (steps[step][i] >> first_bit & ((1 << bits) - 1)) << position % 8;
    };
#pragma GCC unroll 8
    for (int step = 0; step < kChunkSteps; ++step) {
      place(step, 0, 4, 4 * step);
      if constexpr (kUpperBits > 0) place(step, 4, kUpperBits, 4 * kChunkSteps + kUpperBits * place_of_step(step));
    }
    std::memcpy(target, packed.data(), sizeof packed);
  }
}

auto code_packer(Code code) {
  if (bits_of(code) == 4) return pack_codes<4>;
  if (bits_of(code) == 5) return pack_codes<5>;
  return bits_of(code) == 6 ? pack_codes<6> : pack_codes<8>;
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
    if (present.size() < kTile) std::memset(target.row(first_row), 0, kTile * target.stride_bytes());
    for (int chunk = 0; chunk < tile.chunks(); ++chunk) {
      const int first = chunk * kQuantChunk;
      for (int row = present.begin; row < present.end; ++row) {
        pack_chunk(&rows.codes[static_cast<size_t>(row) * rows.inputs + first], rows.inputs - first,
                   tile.codes(chunk, row - first_row));
      }
      pack_scales(tile, chunk, rows, present);
    }
  }
}

}  // namespace lockstep::cpu
