#include "kernels/cuda/quantised/packing.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace lockstep::cuda {
namespace {

using ChunkCodes = std::array<std::array<uint8_t, kQuantChunk>, kTile>;

/// The part of a matrix that one chunk holds.
struct Patch {
  Range rows;
  Range inputs;
};

ChunkCodes biased_codes(const QuantisedRows& matrix, Patch patch) {
  ChunkCodes codes{};
  for (int row = 0; row < patch.rows.size(); ++row) {
    const size_t first = static_cast<size_t>(patch.rows.begin + row) * matrix.inputs + patch.inputs.begin;
    std::memcpy(codes[row].data(), &matrix.codes[first], patch.inputs.size());
  }
  const int bias = bias_of(matrix.format.code);
  for (auto& row : codes) {
    for (uint8_t& code : row) code += bias;
  }
  return codes;
}

/// Takes kBits bits of each code, from bit `first` on.
template <int kBits>
void pack_plane(const ChunkCodes& codes, int first, std::byte* target) {
  constexpr Plane kPlane{kBits};
  constexpr uint32_t kMask = ((1U << kBits) - 1) * 0x10001;
  std::array<uint32_t, kPlane.bytes() / 4> words{};
  for (int row = 0; row < kTile; ++row) {
#pragma GCC unroll 64
    for (int input = 0; input < kQuantChunk; input += 2) {
      const OperandPlace place = OperandPlace::of(row, input);
      const uint32_t pair = (codes[row][input] | uint32_t{codes[row][input + 1]} << 16) >> first & kMask;
      words[kPlane.index_of(place.lane, kPlane.word_of(place.pair))] |= pair << kPlane.shift_of(place.pair);
    }
  }
  std::memcpy(target, words.data(), sizeof words);
}

void pack_codes(const QuantisedRows& matrix, Patch patch, std::byte* chunk) {
  const ChunkCodes codes = biased_codes(matrix, patch);
  const Plane low = Plane::low(matrix.format.code);
  const Plane high = Plane::high(matrix.format.code);
  (low.bits == 8 ? pack_plane<8> : pack_plane<4>)(codes, 0, chunk);
  if (high.bits > 0) (high.bits == 1 ? pack_plane<1> : pack_plane<2>)(codes, low.bits, chunk + low.bytes());
}

void pack_scales(const QuantisedRows& matrix, DType type, Patch patch, std::byte* chunk) {
  const QuantFormat format = matrix.format;
  const ChunkLayout layout = ChunkLayout::of(format, type);
  const Range groups{patch.inputs.begin / format.group, ceil_div(patch.inputs.end, format.group)};
  const auto pack_part = [&]<typename Number>(const std::vector<Number>& numbers, std::byte* target) {
    if (numbers.empty()) return;
    std::array<Number, kQuantChunk> part{};  // Groups have at least kTile inputs.
    for (int row = 0; row < patch.rows.size(); ++row) {
      const Number* source = &numbers[static_cast<size_t>(patch.rows.begin + row) * matrix.groups() + groups.begin];
      for (int group = 0; group < groups.size(); ++group) part[ChunkLayout::index_of(row, group)] = source[group];
    }
    if constexpr (sizeof(Number) == 1) {
      std::memcpy(target, part.data(), size_t{kTile} * groups.size());
    } else {
      convert(part.data(), DType::Float32, target, type, size_t{kTile} * groups.size());
    }
  };
  pack_part(matrix.scales, chunk + layout.scales);
  pack_part(matrix.scale_codes, chunk + layout.scales);
  pack_part(matrix.offsets, chunk + layout.offsets);
  pack_part(matrix.minimum_codes, chunk + layout.offsets);

  const auto& factors = patch.inputs.begin % kSuperblock == 0 ? matrix.superblock_scales : matrix.superblock_minima;
  for (int row = 0; row < patch.rows.size() && !factors.empty(); ++row) {
    const size_t index =
        (static_cast<size_t>(patch.rows.begin + row) * matrix.inputs + patch.inputs.begin) / kSuperblock;
    std::memcpy(chunk + layout.superblock + sizeof(uint16_t) * ChunkLayout::index_of(row), &factors[index],
                sizeof(uint16_t));
  }
}

}  // namespace

std::vector<std::byte> pack(const QuantisedRows& rows, DType type) {
  std::vector<std::byte> packed(round_up(rows.rows, kTile) * quantised_row_bytes(rows.format, type, rows.inputs));
  std::byte* chunk = packed.data();
  for (int row = 0; row < rows.rows; row += kTile) {
    for (int input = 0; input < rows.inputs; input += kQuantChunk) {
      const Patch patch{{row, std::min(row + kTile, rows.rows)}, {input, std::min(input + kQuantChunk, rows.inputs)}};
      pack_codes(rows, patch, chunk);
      if (rows.format.scale != GroupScale::None) pack_scales(rows, type, patch, chunk);
      chunk += ChunkLayout::of(rows.format, type).bytes;
    }
  }
  return packed;
}

}  // namespace lockstep::cuda
