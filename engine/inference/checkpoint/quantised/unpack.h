#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

/// The loops that touch every weight. In a byte or a word, the first code is in the lowest bits.
namespace lockstep {

/// Where AWQ keeps each of a word's eight outputs.
inline constexpr int kAwqNibbleOf[8] = {0, 4, 1, 5, 2, 6, 3, 7};

/// Makes a byte of each of `count` unsigned codes of 4 or 8 bits, less `bias`.
void unpack_codes(const void* packed, int bits, int bias, int count, int8_t* out);

/// The most words of one output that unpack_columns() takes at once. With their neighbours, they stay in the L1 cache.
inline constexpr int kColumnWords = 16;

/// `words` is [words of an output][stride], so each column holds the first `count` unsigned codes of one output. Makes
/// them signed, as `outputs` rows that are `out_stride` apart.
void unpack_columns(const uint32_t* words, size_t stride, int outputs, int bits, int count, int8_t* out,
                    size_t out_stride);

/// From AWQ's words for eight inputs, [8][columns], to one word of those inputs for each output, [columns * 8].
void transpose_awq_words(const uint32_t* words, size_t columns, uint32_t* out);

bool has_e4m3_nan(std::span<const int8_t> codes);

}  // namespace lockstep
