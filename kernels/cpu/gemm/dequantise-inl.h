// Part of kernels.cpp, included once for each instruction set: from a PackedTile to numbers, scales and weights.
//
// Codes become small numbers first. For two codes these are a power of two away from their values, and the scale makes
// up for it, which changes no bit of a weight. A vector always spans rows of the tile.

namespace lockstep::cpu::HWY_NAMESPACE {

using Shorts = hn::Repartition<int16_t, Floats>;
using Integers = hn::RebindToSigned<Floats>;

/// What the number that a code is unpacked to must be multiplied by.
constexpr float unit_of(Code code) {
  if (code == Code::E4M3) return 256;
  return code == Code::E2M1 ? 0.5F : 1;
}

alignas(kTile) inline constexpr int8_t kE2M1Halves[]{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/// With its exponent and mantissa in those of a float16, an E4M3 reads as 1/256 of itself, even if it is subnormal.
template <int Count>
HWY_INLINE void e4m3_to_float16(const std::byte* codes, hwy::float16_t* target) {
  const hn::CappedTag<int16_t, std::min(Count, 2 * kLanes)> shorts;
  LOCKSTEP_UNROLL for (size_t i = 0; i < Count; i += hn::MaxLanes(shorts)) {
    const auto bytes = hn::LoadU(hn::Rebind<int8_t, decltype(shorts)>(), reinterpret_cast<const int8_t*>(codes) + i);
    const auto bits = hn::AndNot(hn::Set(shorts, 0x4000), hn::ShiftLeft<7>(hn::PromoteTo(shorts, bytes)));
    hn::StoreU(bits, shorts, reinterpret_cast<int16_t*>(target) + i);
  }
}

// ---- Scales.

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
struct alignas(kLineBytes) ChunkScales {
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

// ---- Integer codes.

/// Reads blocks of codes. With a table, a code is an index into it.
template <int Bits, const int8_t* Table = nullptr>
struct IntegerCodes {
  static constexpr int kPlanes = Bits;

  /// The numbers of a pair of inputs in kLanes rows from `row`. `pair` must be known when compiling.
  static HWY_INLINE hn::Vec<Shorts> numbers(const Plane* block, int pair, int row) {
    const int plane = pair * Bits / kPlaneBits;
    const int begin = pair * Bits % kPlaneBits;
    const int end = begin + Bits;
    const auto words = [&](int index) HWY_ATTR { return hn::LoadU(Shorts(), block[index].data() + 2 * row); };
    const auto lowered = [&](int bits) HWY_ATTR {
      return hn::BitCast(Shorts(), hn::ShiftRightSame(hn::BitCast(hn::RebindToUnsigned<Shorts>(), words(plane)), bits));
    };
    if constexpr (Table != nullptr) {
      // The number is looked up in the upper byte, from where it comes down with its sign.
      const hn::Repartition<int8_t, Floats> bytes;
      const auto indices = (begin > 8 ? lowered(begin - 8) : hn::ShiftLeftSame(words(plane), 8 - begin));
      const auto found =
          hn::TableLookupBytes(hn::LoadDup128(bytes, Table), hn::BitCast(bytes, indices & hn::Set(Shorts(), 0x0F00)));
      return hn::ShiftRight<8>(hn::BitCast(Shorts(), found));
    } else {
      const auto from_top = [](hn::Vec<Shorts> top) HWY_ATTR { return hn::ShiftRightSame(top, kPlaneBits - Bits); };
      if (end <= kPlaneBits) return from_top(hn::ShiftLeftSame(words(plane), kPlaneBits - end));
      return from_top(hn::ShiftLeftSame(words(plane + 1), 2 * kPlaneBits - end)) | lowered(begin);
    }
  }
};

/// Calls `function` with the IntegerCodes of any code but E4M3.
template <typename Function>
HWY_INLINE void with_integer_codes(Code code, const Function& function) {
  if (code == Code::Nonlinear4) return function(IntegerCodes<4, kNonlinear4Values>());
  if (code == Code::E2M1) return function(IntegerCodes<4, kE2M1Halves>());
  if (code == Code::Int4) return function(IntegerCodes<4>());
  if (code == Code::Int5) return function(IntegerCodes<5>());
  if (code == Code::Int6) return function(IntegerCodes<6>());
  function(IntegerCodes<8>());
}

HWY_INLINE const Plane* planes_of(const PackedTile& tile, int chunk) {
  return reinterpret_cast<const Plane*>(tile.codes(chunk));
}

/// The numbers of a chunk, with a Plane for each pair.
struct alignas(kLineBytes) ChunkNumbers {
  Plane pairs[kQuantChunk / 2];
};

HWY_NOINLINE void unpack_numbers(const PackedTile& tile, int chunk, ChunkNumbers& out) {
  with_integer_codes(tile.format().code, [&]<typename Codes>(Codes) HWY_ATTR {
    const Plane* source = planes_of(tile, chunk);
    for (Plane* target = out.pairs; target != std::end(out.pairs); target += kBlockPairs, source += Codes::kPlanes) {
      for (int row = 0; row < kTile; row += kLanes) {
        LOCKSTEP_UNROLL for (int pair = 0; pair < kBlockPairs; ++pair) {
          hn::Store(Codes::numbers(source, pair, row), Shorts(), target[pair].data() + 2 * row);
        }
      }
    }
  });
}

// ---- Weights in float32. Each class reads a chunk, and gives the weights of a step's pair of inputs in kLanes rows.

inline constexpr int kStepPairs = kPartials / 2;
using WeightPair = std::array<Vector, 2>;

class IntegerChunk {
 public:
  HWY_INLINE IntegerChunk(const PackedTile& tile, int index) {
    read_scales(tile, index, kChunkSteps, scales_);
    unpack_numbers(tile, index, numbers_);
  }

  HWY_INLINE WeightPair weights(int step, int64_t pair, int row) const {
    const Plane& plane = numbers_.pairs[step * kStepPairs + pair];
    const auto both = hn::BitCast(Integers(), hn::Load(Shorts(), plane.data() + 2 * row));
    const auto of_upper = [&](hn::Vec<Integers> words) HWY_ATTR {
      return hn::MulAdd(hn::ConvertTo(Floats(), hn::ShiftRight<kPlaneBits>(words)), load(&scales_.scales[step][row]),
                        load(&scales_.offsets[step][row]));
    };
    return {of_upper(hn::ShiftLeft<kPlaneBits>(both)), of_upper(both)};
  }

 private:
  ChunkScales scales_;
  ChunkNumbers numbers_;
};

class E4M3Chunk {
 public:
  HWY_INLINE E4M3Chunk(const PackedTile& tile, int index) {
    read_scales(tile, index, kChunkBlocks, scales_);
    for (int step = 0; step < kChunkSteps; ++step)
      e4m3_to_float16<kPartials * kTile>(tile.codes(index) + step * kPartials * kTile, numbers_[step]);
  }

  HWY_INLINE WeightPair weights(int step, int64_t pair, int row) const {
    const hwy::float16_t* first = numbers_[step] + 2 * pair * kTile + row;
    const Vector scales = load(&scales_.scales[step * kChunkBlocks / kChunkSteps][row]);
    return {hn::MulAdd(load(first), scales, splat(0)), hn::MulAdd(load(first + kTile), scales, splat(0))};
  }

 private:
  ChunkScales scales_;
  hwy::float16_t numbers_[kChunkSteps][kPartials * kTile];
};

/// Calls `function` with a null pointer to the class that reads this format.
template <typename Function>
HWY_INLINE void with_chunk_type(const QuantFormat& format, const Function& function) {
  if (format.code == Code::E4M3) return function(static_cast<E4M3Chunk*>(nullptr));
  function(static_cast<IntegerChunk*>(nullptr));
}

/// Writes the kTile weights of each input of a chunk, at `target + step * step_stride + partial * partial_stride`.
void dequantise_chunk(const PackedTile& tile, int index, float* target, int64_t step_stride, int64_t partial_stride) {
  with_chunk_type(tile.format(), [&]<typename ChunkType>(ChunkType*) HWY_ATTR {
    const ChunkType chunk(tile, index);
    for (int pair = 0; pair < kStepPairs; ++pair) {
      LOCKSTEP_UNROLL for (int step = 0; step < kChunkSteps; ++step) {
        LOCKSTEP_UNROLL for (int row = 0; row < kTile; row += kLanes) {
          const WeightPair weights = chunk.weights(step, pair, row);
          float* place = target + step * step_stride + 2 * pair * partial_stride + row;
          store(weights[0], place);
          store(weights[1], place + partial_stride);
        }
      }
    }
  });
}

void dequantise_row(const Weight& weight, int row, float* target) {
  if (!weight.quantisation) return widen(weight.values.row(row), weight.values.type, target, weight.inputs());
  const int place = row % kTile;
  const PackedTile tile(weight.values, weight.quantisation, row - place);
  alignas(kLineBytes) float weights[kQuantChunk * kTile];
  for (int chunk = 0; chunk < tile.chunks(); ++chunk) {
    dequantise_chunk(tile, chunk, weights, int64_t{kPartials} * kTile, kTile);
    for (int input = 0; input < kQuantChunk; ++input) *target++ = weights[input * kTile + place];
  }
}

/// Asks for the bytes of a tile and of those after it, at the pace at which they are used, but earlier.
class Prefetcher {
 public:
  explicit Prefetcher(const PackedTile& tile)
      : reached_(tile.codes(0)), block_bytes_(tile.chunk_bytes() / kChunkBlocks) {}

  HWY_INLINE void advance(int blocks) {
    const int64_t bytes = blocks * block_bytes_;
    for (int64_t line = 0; line < bytes; line += kLineBytes) __builtin_prefetch(reached_ + kAheadBytes + line);
    reached_ += bytes;
  }

 private:
  /// A page beyond the minima of a superblock, which are read first and lie up to two chunks on.
  static constexpr int kAheadBytes = 8192;

  const std::byte* reached_;
  int64_t block_bytes_;
};

}  // namespace lockstep::cpu::HWY_NAMESPACE
