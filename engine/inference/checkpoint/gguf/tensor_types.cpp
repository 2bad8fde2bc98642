#include "engine/inference/checkpoint/gguf/tensor_types.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include <fmt/core.h>

namespace lockstep::gguf {
namespace {

constexpr int kGroup = 32;
constexpr int kGroupsInSuperblock = kSuperblock / kGroup;

/// The bits of a float16.
using Half = uint16_t;

constexpr bool is_finite(Half half) { return (half & 0x7C00) != 0x7C00; }

/// Byte j holds weight j in its low nibble, and weight j + `Bytes` in its high one.
template <int Bytes>
void split_nibbles(const uint8_t* packed, int zero, int8_t* codes) {
  for (int j = 0; j < Bytes; ++j) {
    codes[j] = static_cast<int8_t>((packed[j] & 15) - zero);
    codes[j + Bytes] = static_cast<int8_t>((packed[j] >> 4) - zero);
  }
}

/// For each byte, 16 times each of its bits, lowest first. A look-up vectorises where a shift by the lane would not.
constexpr auto kSixteens = [] {
  std::array<std::array<int8_t, 8>, 256> table{};
  for (int byte = 0; byte < 256; ++byte) {
    for (int bit = 0; bit < 8; ++bit) table[byte][bit] = static_cast<int8_t>((byte >> bit & 1) * 16);
  }
  return table;
}();

// Each struct below is a block as the file has it. unpack() writes it as block number `index` of `out`, and returns
// whether its scales are finite.

/// 32 codes of four bits.
template <int Zero>
struct Nibbles {
  uint8_t low[16];

  void unpack(int8_t* codes) const { split_nibbles<16>(low, Zero, codes); }
};

struct FiveBits {
  uint8_t high[4];
  uint8_t low[16];

  void unpack(int8_t* codes) const {
    int8_t fifths[kGroup];
    for (size_t byte = 0; byte < sizeof high; ++byte) std::memcpy(&fifths[8 * byte], kSixteens[high[byte]].data(), 8);
    split_nibbles<16>(low, 16, codes);
    for (int j = 0; j < kGroup; ++j) codes[j] = static_cast<int8_t>(codes[j] + fifths[j]);
  }
};

struct EightBits {
  int8_t values[kGroup];

  void unpack(int8_t* codes) const { std::memcpy(codes, values, sizeof values); }
};

/// Q4_0, Q5_0, Q8_0 and IQ4_NL.
template <Code Kind, typename Codes>
struct ScaledBlock {
  static constexpr QuantFormat kFormat{Kind, GroupScale::Float, kGroup};

  Half scale;
  Codes codes;

  bool unpack(QuantisedRows& out, size_t index) const {
    codes.unpack(&out.codes[index * kGroup]);
    out.scales[index] = from_float16(scale);
    return is_finite(scale);
  }
};

/// Q4_1 and Q5_1. Their codes count up from the minimum, and the canonical ones from the middle.
template <Code Kind, typename Codes>
struct AffineBlock {
  static constexpr QuantFormat kFormat{Kind, GroupScale::Float, kGroup, true};

  Half scale;
  Half minimum;
  Codes codes;

  bool unpack(QuantisedRows& out, size_t index) const {
    codes.unpack(&out.codes[index * kGroup]);
    out.scales[index] = from_float16(scale);
    out.offsets[index] = from_float16(minimum) + out.scales[index] * (1 << (bits_of(Kind) - 1));
    return is_finite(scale) && is_finite(minimum);
  }
};

struct Mxfp4Block {
  static constexpr QuantFormat kFormat{Code::E2M1, GroupScale::E8M0, kGroup};

  uint8_t exponent;
  Nibbles<0> codes;

  bool unpack(QuantisedRows& out, size_t index) const {
    codes.unpack(&out.codes[index * kGroup]);
    out.scale_codes[index] = static_cast<int8_t>(exponent);
    return exponent != 0xFF;
  }
};

/// How Q4_K and Q5_K start: a scale and a minimum of six bits for each group, and the two factors of those.
struct SuperblockScales {
  Half scale;
  Half minimum;
  uint8_t first_scales[4];  ///< The top two bits of these eight bytes belong to the last four groups.
  uint8_t first_minima[4];
  uint8_t last_nibbles[4];

  bool unpack(QuantisedRows& out, size_t index) const {
    int8_t* scales = &out.scale_codes[index * kGroupsInSuperblock];
    int8_t* minima = &out.minimum_codes[index * kGroupsInSuperblock];
    for (int j = 0; j < 4; ++j) {
      scales[j] = static_cast<int8_t>(first_scales[j] & 63);
      minima[j] = static_cast<int8_t>(first_minima[j] & 63);
      scales[j + 4] = static_cast<int8_t>((last_nibbles[j] & 15) | (first_scales[j] >> 6 << 4));
      minima[j + 4] = static_cast<int8_t>((last_nibbles[j] >> 4) | (first_minima[j] >> 6 << 4));
    }
    out.superblock_scales[index] = scale;
    out.superblock_minima[index] = minimum;
    return is_finite(scale) && is_finite(minimum);
  }
};

struct Q4KBlock {
  static constexpr QuantFormat kFormat{Code::Int4, GroupScale::TwoLevel, kGroup, true};

  SuperblockScales scales;
  uint8_t low[4][32];

  bool unpack(QuantisedRows& out, size_t index) const {
    int8_t* codes = &out.codes[index * kSuperblock];
    for (size_t pair = 0; pair < 4; ++pair) split_nibbles<32>(low[pair], 8, &codes[pair * 64]);
    return scales.unpack(out, index);
  }
};

struct Q5KBlock {
  static constexpr QuantFormat kFormat{Code::Int5, GroupScale::TwoLevel, kGroup, true};

  SuperblockScales scales;
  uint8_t high[32];  ///< Bit g of byte j belongs to weight j of group g.
  uint8_t low[4][32];

  bool unpack(QuantisedRows& out, size_t index) const {
    int8_t* codes = &out.codes[index * kSuperblock];
    for (size_t pair = 0; pair < 4; ++pair) split_nibbles<32>(low[pair], 16, &codes[pair * 64]);
    for (int group = 0; group < kGroupsInSuperblock; ++group, codes += kGroup) {
      const auto bit = static_cast<uint8_t>(1 << group);
      for (int j = 0; j < kGroup; ++j) codes[j] = static_cast<int8_t>(codes[j] + ((high[j] & bit) != 0 ? 16 : 0));
    }
    return scales.unpack(out, index);
  }
};

struct Q6KBlock {
  static constexpr QuantFormat kFormat{Code::Int6, GroupScale::TwoLevel, 16};

  uint8_t low[2][64];
  uint8_t high[2][32];  ///< Byte j holds two bits each of weights j, j + 32, j + 64 and j + 96 of its half.
  int8_t group_scales[16];
  Half scale;

  bool unpack(QuantisedRows& out, size_t index) const {
    for (size_t half = 0; half < 2; ++half) {
      int8_t* codes = &out.codes[index * kSuperblock + half * 128];
      split_nibbles<64>(low[half], 32, codes);
      for (int shift = 0; shift < 8; shift += 2, codes += 32) {
        for (int j = 0; j < 32; ++j) codes[j] = static_cast<int8_t>(codes[j] + (high[half][j] >> shift & 3) * 16);
      }
    }
    std::memcpy(&out.scale_codes[index * sizeof group_scales], group_scales, sizeof group_scales);
    out.superblock_scales[index] = scale;
    return is_finite(scale);
  }
};

struct Iq4XsBlock {
  static constexpr QuantFormat kFormat{Code::Nonlinear4, GroupScale::TwoLevel, kGroup};

  Half scale;
  uint16_t high_scales;   ///< Two bits for each group.
  uint8_t low_scales[4];  ///< Four bits for each group.
  Nibbles<0> groups[kGroupsInSuperblock];

  bool unpack(QuantisedRows& out, size_t index) const {
    for (int group = 0; group < kGroupsInSuperblock; ++group) {
      const size_t place = index * kGroupsInSuperblock + group;
      groups[group].unpack(&out.codes[place * kGroup]);
      const int low = low_scales[group / 2] >> (group % 2 * 4) & 15;
      out.scale_codes[place] = static_cast<int8_t>(low + (high_scales >> (2 * group) & 3) * 16 - 32);
    }
    out.superblock_scales[index] = scale;
    return is_finite(scale);
  }
};

template <typename Block>
constexpr int kBlockWeights = Block::kFormat.scale == GroupScale::TwoLevel ? kSuperblock : kGroup;

template <typename Block>
bool unpack_blocks(const char* blocks, QuantisedRows& rows) {
  bool finite = true;
  for (size_t index = 0, count = rows.codes.size() / kBlockWeights<Block>; index < count; ++index) {
    Block block;  // A copy, which the compiler knows that no store can change.
    std::memcpy(&block, blocks + index * sizeof block, sizeof block);
    finite &= block.unpack(rows, index);
  }
  return finite;
}

template <typename Block, int Bytes>
constexpr TensorType quantised_type(uint32_t id, std::string_view name) {
  static_assert(sizeof(Block) == Bytes);
  return {id, name, kBlockWeights<Block>, Bytes, std::nullopt, Block::kFormat, unpack_blocks<Block>};
}

constexpr TensorType plain_type(uint32_t id, std::string_view name, DType type) {
  return {id, name, 1, size_of(type), type};
}

constexpr std::array kTypes = {
    plain_type(0, "F32", DType::Float32),
    plain_type(1, "F16", DType::Float16),
    plain_type(30, "BF16", DType::BFloat16),
    quantised_type<ScaledBlock<Code::Int4, Nibbles<8>>, 18>(2, "Q4_0"),
    quantised_type<AffineBlock<Code::Int4, Nibbles<8>>, 20>(3, "Q4_1"),
    quantised_type<ScaledBlock<Code::Int5, FiveBits>, 22>(6, "Q5_0"),
    quantised_type<AffineBlock<Code::Int5, FiveBits>, 24>(7, "Q5_1"),
    quantised_type<ScaledBlock<Code::Int8, EightBits>, 34>(8, "Q8_0"),
    quantised_type<Q4KBlock, 144>(12, "Q4_K"),
    quantised_type<Q5KBlock, 176>(13, "Q5_K"),
    quantised_type<Q6KBlock, 210>(14, "Q6_K"),
    quantised_type<ScaledBlock<Code::Nonlinear4, Nibbles<0>>, 18>(20, "IQ4_NL"),
    quantised_type<Iq4XsBlock, 136>(23, "IQ4_XS"),
    quantised_type<Mxfp4Block, 17>(39, "MXFP4"),
};

constexpr auto kOtherTypes = std::to_array<std::pair<uint32_t, const char*>>(
    {{9, "Q8_1"},     {10, "Q2_K"},  {11, "Q3_K"},  {15, "Q8_K"},   {16, "IQ2_XXS"}, {17, "IQ2_XS"},
     {18, "IQ3_XXS"}, {19, "IQ1_S"}, {21, "IQ3_S"}, {22, "IQ2_S"},  {24, "I8"},      {25, "I16"},
     {26, "I32"},     {27, "I64"},   {28, "F64"},   {29, "IQ1_M"},  {34, "TQ1_0"},   {35, "TQ2_0"},
     {40, "NVFP4"},   {41, "Q1_0"},  {42, "Q2_0"},  {43, "F8_E4M3"}});

}  // namespace

const TensorType* find_type(uint32_t id) {
  const auto* type = std::ranges::find(kTypes, id, &TensorType::id);
  return type != kTypes.end() ? type : nullptr;
}

std::string unsupported_type_name(uint32_t id) {
  for (const auto& [known, name] : kOtherTypes) {
    if (known == id) return name;
  }
  return fmt::format("type {}", id);
}

std::string supported_type_names() {
  std::string names;
  for (const TensorType& type : kTypes) names.append(names.empty() ? "" : ", ").append(type.name);
  return names;
}

}  // namespace lockstep::gguf
