#include "engine/inference/checkpoint/quantised/unpack.h"

#include <array>

#include "engine/base/range.h"

namespace lockstep {
namespace {

/// One round of a transposition: swaps the upper `kBits` of each pair of fields in one word with the lower in another.
template <int kBits, uint32_t kLowerFields>
void swap_fields(std::array<uint32_t, 8>& words) {
  constexpr int kDistance = kBits / 4;
  for (int first = 0; first < 8; ++first) {
    if ((first & kDistance) != 0) continue;
    const uint32_t difference = (words[first] >> kBits ^ words[first + kDistance]) & kLowerFields;
    words[first] ^= difference << kBits;
    words[first + kDistance] ^= difference;
  }
}

}  // namespace

void unpack_codes(const void* __restrict packed, int bits, int bias, int count, int8_t* __restrict out) {
  const auto* bytes = static_cast<const uint8_t*>(packed);
  if (bits == 8) {
    for (int i = 0; i < count; ++i) out[i] = static_cast<int8_t>(bytes[i] - bias);
    return;
  }
  const ptrdiff_t pairs = count / 2;
  for (ptrdiff_t i = 0; i < pairs; ++i) {
    out[2 * i] = static_cast<int8_t>((bytes[i] & 15) - bias);
    out[2 * i + 1] = static_cast<int8_t>((bytes[i] >> 4) - bias);
  }
  if (count % 2 != 0) out[count - 1] = static_cast<int8_t>((bytes[pairs] & 15) - bias);
}

void unpack_columns(const uint32_t* words, size_t stride, int outputs, int bits, int count, int8_t* out,
                    size_t out_stride) {
  const int height = ceil_div(count * bits, 32);
  std::array<uint32_t, kColumnWords> column{};
  for (int output = 0; output < outputs; ++output) {
    for (int word = 0; word < height; ++word) column[word] = words[word * stride + output];
    unpack_codes(column.data(), bits, 1 << (bits - 1), count, out + output * out_stride);
  }
}

void transpose_awq_words(const uint32_t* __restrict words, size_t columns, uint32_t* __restrict out) {
  for (size_t column = 0; column < columns; ++column) {
    std::array<uint32_t, 8> square{};
    for (int input = 0; input < 8; ++input) square[input] = words[input * columns + column];
    swap_fields<16, 0x0000FFFF>(square);
    swap_fields<8, 0x00FF00FF>(square);
    swap_fields<4, 0x0F0F0F0F>(square);
    for (int output = 0; output < 8; ++output) out[column * 8 + output] = square[kAwqNibbleOf[output]];
  }
}

bool has_e4m3_nan(std::span<const int8_t> codes) {
  uint8_t found = 0;  // Without an early exit, the loop is vectorised.
  for (const int8_t code : codes) found |= static_cast<uint8_t>((code & 0x7F) == 0x7F);
  return found != 0;
}

}  // namespace lockstep
