// Part of kernels.cpp, included once for each instruction set: from a PackedTile to float32 weights.
//
// Codes become small numbers first, a whole vector of bytes at a time. For two codes these are a power of two away from
// their values, and the scale makes up for it, which changes no bit of a weight.

namespace lockstep::cpu::HWY_NAMESPACE {

using Bytes = hn::Repartition<uint8_t, Floats>;
inline constexpr int kVectorBytes = 4 * kLanes;

/// What the number that a code is unpacked to must be multiplied by.
constexpr float unit_of(Code code) {
  if (code == Code::E4M3) return 256;
  return code == Code::E2M1 ? 0.5F : 1;
}

alignas(kTile) inline constexpr int8_t kInt4Values[]{0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1};
alignas(kTile) inline constexpr int8_t kE2M1Halves[]{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/// What the sixteen codes of 4 bits are unpacked to.
constexpr const int8_t* numbers_of(Code code) {
  if (code == Code::Nonlinear4) return kNonlinear4Values;
  return code == Code::E2M1 ? kE2M1Halves : kInt4Values;
}

/// With its exponent and mantissa in those of a float16, an E4M3 reads as 1/256 of itself, even if it is subnormal.
template <int Count>
HWY_INLINE void e4m3_to_float16(const std::byte* codes, hwy::float16_t* target) {
  const hn::CappedTag<int16_t, std::min(Count, 2 * kLanes)> shorts;
  LOCKSTEP_UNROLL for (size_t i = 0; i < Count; i += hn::MaxLanes(shorts)) {
    const auto bytes = hn::LoadU(hn::Rebind<int8_t, decltype(shorts)>(), reinterpret_cast<const int8_t*>(codes) + i);
    const auto bits = hn::AndNot(hn::Set(shorts, 0x4000), hn::ShiftLeft<7>(hn::PromoteTo(shorts, bytes)));
    std::memcpy(target + i, &bits, sizeof bits);
  }
}

// ---- Scales. A vector spans the rows of a tile.

HWY_INLINE Group int8_group(const std::byte* bytes) { return Group::from(reinterpret_cast<const int8_t*>(bytes)); }

HWY_INLINE Group float16_group(const std::byte* bytes) {
  return Group::from(reinterpret_cast<const hwy::float16_t*>(bytes));
}

HWY_INLINE Group e4m3_group(const std::byte* bytes) {
  hwy::float16_t halves[kTile];
  e4m3_to_float16<kTile>(bytes, halves);
  return Group::from(halves) * Group::all(unit_of(Code::E4M3));
}

HWY_INLINE Group e8m0_group(const std::byte* bytes) {
  Group group;
  LOCKSTEP_UNROLL for (int i = 0; i < kVectors; ++i) {
    const auto codes = hn::LoadU(hn::Rebind<uint8_t, Floats>(), reinterpret_cast<const uint8_t*>(bytes) + i * kLanes);
    // The code 0 is the one subnormal number among them.
    const Vector power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::PromoteTo(Words(), codes)));
    group.parts[i] = hn::Max(power, splat(0x1p-127F));
  }
  return group;
}

/// The scales, times unit_of(), and the offsets of one chunk of a tile: [run of inputs][row].
struct alignas(kVectorBytes) ChunkScales {
  float scales[kChunkSteps][kTile];
  float offsets[kChunkSteps][kTile];
};

/// For a chunk that is cut into this many `runs`, which are no longer than a group.
HWY_NOINLINE void read_scales(const PackedTile& tile, int chunk, unsigned runs, ChunkScales& out) {
  const QuantFormat format = tile.format();
  const Group unit = Group::all(unit_of(format.code));
  const int shift = std::countr_zero(runs);
  // `read` returns a group's scales, and sets its offsets if it has any.
  const auto for_each_run = [&](const auto& read) HWY_ATTR {
    for (unsigned run = 0; run < runs; ++run) {
      Group offsets = Group::all(0);
      (read(static_cast<int>(run) * tile.groups() >> shift, offsets) * unit).to(out.scales[run]);
      offsets.to(out.offsets[run]);
    }
  };
  switch (format.scale) {
    case GroupScale::None:
      return for_each_run([](int /*group*/, Group& /*offsets*/) HWY_ATTR { return Group::all(1); });
    case GroupScale::Float:
      return with_element_type(tile.type(), [&]<typename Element>(Element*) HWY_ATTR {
        for_each_run([&](int group, Group& offsets) HWY_ATTR {
          if (format.has_offsets) offsets = Group::from(reinterpret_cast<const Element*>(tile.offsets(chunk, group)));
          return Group::from(reinterpret_cast<const Element*>(tile.scales(chunk, group)));
        });
      });
    case GroupScale::TwoLevel: {
      const Group scale = float16_group(tile.superblock_scales(chunk));
      const Group minimum = format.has_offsets ? float16_group(tile.superblock_minima(chunk)) : Group::all(0);
      const Group middle = Group::all(static_cast<float>(1 << (bits_of(format.code) - 1)));
      return for_each_run([&](int group, Group& offsets) HWY_ATTR {
        const Group scales = scale * int8_group(tile.scales(chunk, group));
        if (format.has_offsets) offsets = scales * middle - minimum * int8_group(tile.offsets(chunk, group));
        return scales;
      });
    }
    case GroupScale::E4M3:
      return for_each_run([&](int group, Group& /*offsets*/)
                              HWY_ATTR { return e4m3_group(tile.scales(chunk, group)); });
    case GroupScale::E8M0:
      return for_each_run([&](int group, Group& /*offsets*/)
                              HWY_ATTR { return e8m0_group(tile.scales(chunk, group)); });
  }
}

// ---- Codes. Each class reads some rows of a chunk. Its weights() are then those of a step, from one lane on.

HWY_INLINE hn::Vec<Bytes> look_up(const int8_t* table, hn::Vec<Bytes> indices) {
  return hn::TableLookupBytes(hn::LoadDup128(Bytes(), reinterpret_cast<const uint8_t*>(table)), indices);
}

/// The numbers of a row from `first`, given their low bits.
template <int UpperBits>
HWY_INLINE hn::Vec<Bytes> with_upper_bits(hn::Vec<Bytes> nibbles, const uint8_t* upper_bits, int first) {
  alignas(kTile) static constexpr int8_t kUpperValues[kTile]{0, UpperBits == 1 ? -16 : 16, -32, -16};
  // Each kTile bytes of the vector are a step, and take their own field of the same kTile bytes of upper bits.
  alignas(kVectorBytes) static constexpr uint32_t kPlaces[]{0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3};
  const int position = first / kTile * UpperBits;
  const auto shifts = hn::ShiftLeft<UpperBits - 1>(hn::Load(Words(), kPlaces)) + hn::Set(Words(), position % 8);
  const auto all = hn::BitCast(Words(), hn::LoadDup128(Bytes(), upper_bits + position / 8 * kTile));
  return nibbles | look_up(kUpperValues, hn::BitCast(Bytes(), all >> shifts) & hn::Set(Bytes(), (1 << UpperBits) - 1));
}

template <int Bits>
HWY_NOINLINE void unpack_codes(const std::byte* codes, int rows, const int8_t* table, int8_t* numbers) {
  const auto* source = reinterpret_cast<const uint8_t*>(codes);
  auto* target = reinterpret_cast<uint8_t*>(numbers);
  for (int row = 0; row < rows; ++row, source += kQuantChunk / 8 * Bits, target += kQuantChunk) {
    const auto unpack = [&](hn::Vec<Bytes> nibbles, int first) HWY_ATTR {
      if constexpr (Bits == 4) {
        hn::Store(look_up(table, nibbles), Bytes(), target + first);
      } else {
        hn::Store(with_upper_bits<Bits - 4>(nibbles, source + kNibbleBytes, first), Bytes(), target + first);
      }
    };
    LOCKSTEP_UNROLL for (int first = 0; first < kNibbleBytes; first += kVectorBytes) {
      const auto pairs = hn::LoadU(Bytes(), source + first);
      unpack(pairs & hn::Set(Bytes(), 15), first);
      unpack(hn::ShiftRight<4>(pairs), kNibbleBytes + first);
    }
  }
}

/// Any code but E4M3, by way of signed bytes.
class IntegerCodes {
 public:
  HWY_INLINE void read(Code code, const std::byte* codes, int rows) {
    const int bits = bits_of(code);
    numbers_ = bits == 8 ? reinterpret_cast<const int8_t*>(codes) : unpacked_;
    if (bits == 4) unpack_codes<4>(codes, rows, numbers_of(code), unpacked_);
    if (bits == 5) unpack_codes<5>(codes, rows, nullptr, unpacked_);
    if (bits == 6) unpack_codes<6>(codes, rows, nullptr, unpacked_);
  }

  HWY_INLINE Vector weights(int64_t row, int step, int lane, Vector scale, Vector offset) const {
    return hn::MulAdd(load(numbers_ + row * kQuantChunk + place_of_step(step) * kTile + lane), scale, offset);
  }

 private:
  alignas(kVectorBytes) int8_t unpacked_[kTile * kQuantChunk];
  const int8_t* numbers_;
};

class E4M3Codes {
 public:
  HWY_INLINE void read(Code /*code*/, const std::byte* codes, int rows) {
    for (int row = 0; row < rows; ++row) e4m3_to_float16<kQuantChunk>(codes + row * kQuantChunk, numbers_[row]);
  }

  HWY_INLINE Vector weights(int64_t row, int step, int lane, Vector scale, Vector offset) const {
    return hn::MulAdd(load(numbers_[row] + place_of_step(step) * kTile + lane), scale, offset);
  }

 private:
  alignas(kVectorBytes) hwy::float16_t numbers_[kTile][kQuantChunk];
};

#if HWY_TARGET == HWY_AVX3
/// A vector holds all sixteen weights that a group can have, and a permutation reads only the low 4 bits of an index.
class FourBitCodes {
 public:
  HWY_INLINE void read(Code code, const std::byte* codes, int /*rows*/) {
    numbers_ = load(numbers_of(code));
    codes_ = reinterpret_cast<const uint8_t*>(codes);
  }

  HWY_INLINE Vector weights(int64_t row, int step, int /*lane*/, Vector scale, Vector offset) const {
    const uint8_t* bytes = codes_ + row * kNibbleBytes + step / 2 * kTile;
    const auto pairs = hn::PromoteTo(Words(), hn::LoadU(hn::Rebind<uint8_t, Floats>(), bytes));
    const hn::Indices512<float> indices{(step % 2 == 0 ? pairs : hn::ShiftRight<4>(pairs)).raw};
    return hn::TableLookupLanes(hn::MulAdd(numbers_, scale, offset), indices);
  }

 private:
  Vector numbers_;
  const uint8_t* codes_;
};
#else
using FourBitCodes = IntegerCodes;
#endif

// ---- Weights.

/// Some rows of one chunk of a tile. A scale lasts for at least RunSteps steps.
template <typename Codes, int RunSteps>
class Chunk {
 public:
  HWY_INLINE Chunk(const PackedTile& tile, int index, Range rows) : first_row_(rows.begin) {
    read_scales(tile, index, kChunkSteps / RunSteps, scales_);
    codes_.read(tile.format().code, tile.codes(index, rows.begin), rows.size());
  }

  HWY_INLINE Vector weights(int64_t row, int step, int lane) const {
    const int run = step / RunSteps;
    const Vector offset = splat(RunSteps == 1 ? 0 : scales_.offsets[run][row]);  // The shortest groups have none.
    return codes_.weights(row - first_row_, step, lane, splat(scales_.scales[run][row]), offset);
  }

 private:
  ChunkScales scales_;
  Codes codes_;
  int first_row_;
};

/// Calls `function` with a null pointer to the kind of Chunk that reads this format.
template <typename Function>
HWY_INLINE void with_chunk_type(const QuantFormat& format, const Function& function) {
  const auto with_codes = [&]<typename Codes>(Codes*) HWY_ATTR {
    if (format.group == kTile) return function(static_cast<Chunk<Codes, 1>*>(nullptr));
    function(static_cast<Chunk<Codes, 2>*>(nullptr));
  };
  if (format.code == Code::E4M3) return function(static_cast<Chunk<E4M3Codes, 2>*>(nullptr));
  if (bits_of(format.code) == 4) return with_codes(static_cast<FourBitCodes*>(nullptr));
  with_codes(static_cast<IntegerCodes*>(nullptr));
}

/// Writes the kQuantChunk weights of each of a tile's `rows`.
void dequantise_chunk(const PackedTile& tile, int index, Range rows, float* target) {
  with_chunk_type(tile.format(), [&]<typename ChunkType>(ChunkType*) HWY_ATTR {
    const ChunkType chunk(tile, index, rows);
    float* place = target;
    for (int row = rows.begin; row < rows.end; ++row, place += kQuantChunk) {
      LOCKSTEP_UNROLL for (int step = 0; step < kChunkSteps; ++step) {
        LOCKSTEP_UNROLL for (int lane = 0; lane < kTile; lane += kLanes) {
          store(chunk.weights(row, step, lane), place + step * kTile + lane);
        }
      }
    }
  });
}

void dequantise_row(const Weight& weight, int row, float* target) {
  if (!weight.quantisation) return widen(weight.values.row(row), weight.values.type, target, weight.inputs());
  const int place = row % kTile;
  const PackedTile tile(weight.values, weight.quantisation, row - place);
  for (int chunk = 0; chunk < tile.chunks(); ++chunk)
    dequantise_chunk(tile, chunk, {place, place + 1}, target + chunk * kQuantChunk);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
