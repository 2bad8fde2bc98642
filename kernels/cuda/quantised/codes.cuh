#pragma once

#include "kernels/cuda/primitives/device_math.cuh"
#include "kernels/cuda/quantised/packing.h"

/// From codes to the numbers that they stand for, two at a time. Both 16-bit types hold every such number exactly.
namespace lockstep::cuda {

inline constexpr uint32_t kBothHalves = 0x10001;

template <DType kType>
struct PairBits {
  static constexpr int kMantissaBits = kType == DType::BFloat16 ? 7 : 10;
  static constexpr int kExponentBias = kType == DType::BFloat16 ? 127 : 15;
  static constexpr uint32_t kSigns = 0x8000 * kBothHalves;

  __host__ __device__ static constexpr uint32_t power_of_two(int exponent) {
    return ((kExponentBias + exponent) << kMantissaBits) * kBothHalves;
  }

  static constexpr uint32_t kOnes = power_of_two(0);

  /// Its last place is 1, so a small integer planted in its mantissa is added to it.
  static constexpr uint32_t kMagic = power_of_two(kMantissaBits);
};

/// The signed low byte of each half.
template <DType kType>
__device__ uint32_t from_signed_bytes(uint32_t bytes) {
  using Bits = PairBits<kType>;
  constexpr uint32_t kTopBits = 0x80 * kBothHalves;
  if constexpr (kType == DType::BFloat16) {
    // There is room for seven bits, so the sign picks the constant that is taken off: 128 or 256.
    return fma_pair<kType>(mask_and_flip(bytes, 0x7F * kBothHalves, Bits::kMagic), Bits::kOnes,
                           mask_and_flip(bytes, kTopBits, Bits::kMagic | Bits::kSigns));
  } else {
    return fma_pair<kType>(mask_and_flip(bytes, 0xFF * kBothHalves, Bits::kMagic | kTopBits), Bits::kOnes,
                           Bits::kMagic | kTopBits | Bits::kSigns);
  }
}

/// The magnitudes of four entries of kNonlinear4Values, as the bytes of a word.
constexpr uint32_t pack_magnitudes(int first) {
  uint32_t word = 0;
  for (int i = 0; i < 4; ++i) {
    const int value = kNonlinear4Values[first + i];
    word |= (value < 0 ? -value : value) << 8 * i;
  }
  return word;
}

template <int kFirst>
inline constexpr uint32_t kMagnitudes = pack_magnitudes(kFirst);

/// The entries of kNonlinear4Values that four nibbles index, a byte each, as differences of two 7-bit numbers.
struct Nonlinear4Entries {
  uint32_t positive;
  uint32_t negative;

  /// The first eight entries are the negative ones. A nibble outside a look-up's half selects a magnitude's sign: zero.
  __device__ explicit Nonlinear4Entries(uint32_t nibbles)
      : positive(permute_bytes(kMagnitudes<8>, kMagnitudes<12>, nibbles ^ 0x8888)),
        negative(permute_bytes(kMagnitudes<0>, kMagnitudes<4>, nibbles)) {}
};

/// A lane's words of one plane of a chunk.
template <int kBits>
struct PlaneWords {
  uint32_t words[Plane{kBits}.lane_words()];

  __device__ PlaneWords(const std::byte* plane, int lane) {
    constexpr Plane kPlane{kBits};
    if constexpr (kBits == 1) {
      const uint2 vector = reinterpret_cast<const uint2*>(plane)[lane];
      words[0] = vector.x;
      words[1] = vector.y;
    } else {
#pragma unroll
      for (int word = 0; word < kPlane.lane_words(); word += 4) {
        const uint4 vector = reinterpret_cast<const uint4*>(plane)[kPlane.index_of(0, word) / 4 + lane];
        words[word] = vector.x;
        words[word + 1] = vector.y;
        words[word + 2] = vector.z;
        words[word + 3] = vector.w;
      }
    }
  }

  /// The pair's word, shifted so that its codes start at this bit of each half. Other bits hold anything.
  __device__ uint32_t moved_to(int pair, int bit) const {
    constexpr Plane kPlane{kBits};
    const uint32_t word = words[kPlane.word_of(pair)];
    return bit >= kPlane.shift_of(pair) ? word << (bit - kPlane.shift_of(pair)) : word >> (kPlane.shift_of(pair) - bit);
  }
};

template <>
struct PlaneWords<0> {
  __device__ PlaneWords(const std::byte* /*plane*/, int /*lane*/) {}
};

/// A lane's codes of one chunk.
template <DType kType, Code kCode>
class LaneCodes {
 public:
  __device__ LaneCodes(const std::byte* chunk, int lane)
      : low_(chunk, lane), high_(chunk + Plane::low(kCode).bytes(), lane) {}

  __device__ uint32_t values(int pair) const {
    if constexpr (kCode == Code::Int8) {
      return from_signed_bytes<kType>(low_.moved_to(pair, 0));
    } else if constexpr (kCode == Code::Nonlinear4) {
      // One look-up serves two pairs, whose entries alternate.
      const Nonlinear4Entries entries(permute_bytes(low_.words[pair / 4], 0, pair % 4 < 2 ? 0x20 : 0x31));
      const uint32_t plant = pair % 2 == 0 ? 0x5250 : 0x5351;
      return fma_pair<kType>(permute_bytes(entries.negative, Bits::kMagic, plant), Bits::kOnes | Bits::kSigns,
                             permute_bytes(entries.positive, Bits::kMagic, plant));
    } else if constexpr (kCode == Code::E2M1) {
      return small_floats<2, 1>(pair);
    } else if constexpr (kCode == Code::E4M3) {
      return small_floats<4, 3>(pair);
    } else {
      uint32_t planted = mask_and_flip(low_.moved_to(pair, 0), 0xF * kBothHalves, Bits::kMagic);
      if constexpr (kHighBits > 0) {
        planted = mask_and_flip(high_.moved_to(pair, 4), (((1 << kHighBits) - 1) << 4) * kBothHalves, planted);
      }
      return fma_pair<kType>(planted, Bits::kOnes, Bits::kMagic | Bits::kSigns | bias_of(kCode) * kBothHalves);
    }
  }

 private:
  using Bits = PairBits<kType>;
  static constexpr int kHighBits = Plane::high(kCode).bits;

  /// With their bits in place, subnormals too are right but for the exponent's bias, which a factor corrects.
  template <int kExponentBits, int kMantissaBits>
  __device__ uint32_t small_floats(int pair) const {
    constexpr int kSizeBits = kExponentBits + kMantissaBits;
    constexpr int kLowest = Bits::kMantissaBits - kMantissaBits;
    const uint32_t signs = low_.moved_to(pair, 15 - kSizeBits) & Bits::kSigns;
    const uint32_t tiny =
        mask_and_flip(low_.moved_to(pair, kLowest), (((1 << kSizeBits) - 1) << kLowest) * kBothHalves, signs);
    return fma_pair<kType>(tiny, Bits::power_of_two(Bits::kExponentBias + 1 - (1 << (kExponentBits - 1))),
                           Bits::kSigns);
  }

  PlaneWords<Plane::low(kCode).bits> low_;
  PlaneWords<kHighBits> high_;
};

}  // namespace lockstep::cuda
