// Part of kernels.cpp, included once for each instruction set: GEMMs of 16-bit inputs with integer codes.
//
// An input is scaled to 16-bit integers, block by block, and a lane holds an output. The dot product over a run of
// inputs that share their scales is exact, so its order is free. An output is then one chain of fused multiply-adds
// over the runs: any offset times the sum of the inputs, and then the dot product times both scales.

namespace lockstep::cpu::HWY_NAMESPACE {

/// The power of two that brings the largest of a block to between 2^14 and 2^15. It is NaN unless all are finite.
HWY_INLINE float input_scale(const float* block) {
  constexpr int32_t kExponentBits = 0x7F800000;
  auto largest = hn::Zero(Integers());
  LOCKSTEP_UNROLL for (int i = 0; i < kBlockInputs; i += kLanes) {
    largest = hn::Max(largest, hn::BitCast(Integers(), load(block + i)) & hn::Set(Integers(), kExponentBits));
  }
  const auto power = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(Integers(), largest)));
  // The lower limit keeps the product with a weight's scale from being subnormal, which is slow.
  return power == kInfinity ? std::numeric_limits<float>::quiet_NaN() : std::max(power, 0x1p-50F) * 0x1p-14F;
}

void quantise_row(const void* source, DType type, int count, const IntegerRows& target) {
  const hn::Rebind<int16_t, Floats> halves;
  std::array<float, kQuantChunk> values;
  for (int first = 0; first < count; first += kQuantChunk) {
    const int taken = std::min(kQuantChunk, count - first);
    widen(static_cast<const std::byte*>(source) + first * size_of(type), type, values.data(), taken);
    std::fill(values.begin() + taken, values.end(), 0.0F);
    IntegerInputs& inputs = *target.at(first / kQuantChunk, 0);
    for (int block = 0; block < kChunkBlocks; ++block) {
      const int begin = block * kBlockInputs;
      const float scale = input_scale(&values[begin]);
      auto sums = hn::Zero(Integers());
      LOCKSTEP_UNROLL for (int i = 0; i < kBlockInputs; i += kLanes) {
        const auto numbers = hn::DemoteTo(halves, hn::NearestInt(load(&values[begin + i]) * splat(1 / scale)));
        hn::StoreU(numbers, halves, &inputs.numbers[begin + i]);
        sums += hn::PromoteTo(Integers(), numbers);
      }
      inputs.scales[block] = scale;
      inputs.sums[block] = static_cast<float>(hn::GetLane(hn::SumOfLanes(Integers(), sums))) * scale;
    }
  }
}

/// Exact dot products of one row of inputs with kLanes rows of numbers.
struct DotProducts {
  hn::Vec<Integers> first;
  hn::Vec<Integers> second;  ///< Not every instruction set uses it.

  static HWY_INLINE DotProducts zero() { return {hn::Zero(Integers()), hn::Zero(Integers())}; }

  HWY_INLINE void add(hn::Vec<Shorts> inputs, hn::Vec<Shorts> numbers) {
    first = hn::ReorderWidenMulAccumulate(Integers(), inputs, numbers, first, second);
#if HWY_ARCH_X86
    // Otherwise GCC puts off the additions until it has all the products, which do not fit the registers.
    asm("" : "+v"(first.raw));
#endif
  }

  HWY_INLINE Vector total() const { return hn::ConvertTo(Floats(), hn::RearrangeToOddPlusEven(first, second)); }
};

/// The same pair of inputs in every lane.
HWY_INLINE hn::Vec<Shorts> splat_pair(const int16_t* pair) {
  int32_t both = 0;
  std::memcpy(&both, pair, sizeof both);
  return hn::BitCast(Shorts(), hn::Set(Integers(), both));
}

using OutputSums = std::array<float, kTile>;

/// Adds one block of a chunk to the sums of `Rows` rows. `planes` are those of the block, which has `Runs` scales.
template <int Rows, int Runs, typename Codes>
HWY_INLINE void multiply_integer_block(const IntegerInputs* in, int64_t block, const Plane* planes,
                                       const ChunkScales& scales, bool has_offsets, OutputSums* sums) {
  constexpr int kRunPairs = kBlockPairs / Runs;
  LOCKSTEP_UNROLL for (int own_run = 0; own_run < Runs; ++own_run) {
    DotProducts dots[Rows][kVectors];
    LOCKSTEP_UNROLL for (auto& row : dots) { LOCKSTEP_UNROLL for (DotProducts& dot : row) dot = DotProducts::zero(); }
    LOCKSTEP_UNROLL for (int i = 0; i < kRunPairs; ++i) {
      const int pair = own_run * kRunPairs + i;
      hn::Vec<Shorts> numbers[kVectors];
      LOCKSTEP_UNROLL for (int v = 0; v < kVectors; ++v) numbers[v] = Codes::numbers(planes, pair, v * kLanes);
      LOCKSTEP_UNROLL for (int r = 0; r < Rows; ++r) {
        const auto inputs = splat_pair(in[r].numbers.data() + block * kBlockInputs + 2 * pair);
        LOCKSTEP_UNROLL for (int v = 0; v < kVectors; ++v) dots[r][v].add(inputs, numbers[v]);
      }
    }
    const int64_t run = block * Runs + own_run;
    const Group weight_scales = Group::from(scales.scales[run]);
    LOCKSTEP_UNROLL for (int r = 0; r < Rows; ++r) {
      Group sum = Group::from(sums[r].data());
      // The shortest groups have no offsets.
      if (Runs == 1 && has_offsets) sum.add_product(Group::from(scales.offsets[run]), Group::all(in[r].sums[block]));
      Group products;
      LOCKSTEP_UNROLL for (int v = 0; v < kVectors; ++v) products.parts[v] = dots[r][v].total();
      sum.add_product(products, weight_scales * Group::all(in[r].scales[block]));
      sum.to(sums[r].data());
    }
  }
}

HWY_INLINE int blocks_in(int chunk, int inputs) {
  return std::min(kChunkBlocks, ceil_div(inputs, kBlockInputs) - chunk * kChunkBlocks);
}

/// Each number is used as soon as it is unpacked.
template <int Runs, typename Codes>
HWY_NOINLINE OutputSums multiply_one_integer_row(const IntegerRows& in, const PackedTile& tile, int inputs) {
  const bool has_offsets = tile.format().has_offsets;
  Prefetcher ahead(tile);
  ChunkScales scales;
  alignas(kLineBytes) OutputSums sums{};
  for (int chunk = 0; chunk < tile.chunks(); ++chunk) {
    read_scales(tile, chunk, kChunkBlocks * Runs, scales);
    const IntegerInputs* x = in.at(chunk, 0);
    const Plane* planes = planes_of(tile, chunk);
    const int blocks = blocks_in(chunk, inputs);
    for (int block = 0; block < kChunkBlocks; ++block, planes += Codes::kPlanes) {
      ahead.advance(1);
      if (block < blocks) multiply_integer_block<1, Runs, Codes>(x, block, planes, scales, has_offsets, &sums);
    }
  }
  return sums;
}

template <int Rows, int Runs>
HWY_NOINLINE void multiply_unpacked(const IntegerInputs* in, int blocks, const ChunkNumbers& numbers,
                                    const ChunkScales& scales, bool has_offsets, OutputSums* sums) {
  for (int block = 0; block < blocks; ++block) {
    multiply_integer_block<Rows, Runs, IntegerCodes<kPlaneBits>>(in, block, numbers.pairs + block * kBlockPairs, scales,
                                                                 has_offsets, sums);
  }
}

/// Each chunk is unpacked once, and stays in the first-level cache while every row goes past it.
template <int Runs>
void multiply_integer_rows(const IntegerRows& in, const PackedTile& tile, int inputs, std::span<OutputSums> sums) {
  constexpr std::array kByRows{multiply_unpacked<1, Runs>, multiply_unpacked<2, Runs>, multiply_unpacked<3, Runs>,
                               multiply_unpacked<4, Runs>};
  constexpr int kMostRows = kByRows.size();
  const auto rows = static_cast<int>(sums.size());
  Prefetcher ahead(tile);
  ChunkScales scales;
  ChunkNumbers numbers;
  for (int chunk = 0; chunk < tile.chunks(); ++chunk) {
    ahead.advance(kChunkBlocks);
    read_scales(tile, chunk, kChunkBlocks * Runs, scales);
    unpack_numbers(tile, chunk, numbers);
    for (int row = 0; row < rows; row += kMostRows) {
      kByRows[std::min(kMostRows, rows - row) - 1](in.at(chunk, row), blocks_in(chunk, inputs), numbers, scales,
                                                   tile.format().has_offsets, &sums[row]);
    }
  }
}

template <int Runs>
void multiply_integer_runs(const IntegerRows& in, const PackedTile& tile, int inputs, std::span<OutputSums> sums) {
  if (sums.size() > 1) return multiply_integer_rows<Runs>(in, tile, inputs, sums);
  with_integer_codes(tile.format().code, [&]<typename Codes>(Codes) HWY_ATTR {
    sums.front() = multiply_one_integer_row<Runs, Codes>(in, tile, inputs);
  });
}

void multiply_integer_tile(const IntegerRows& in, const Weight& weight, int first_output, std::span<OutputSums> sums) {
  std::ranges::fill(sums, OutputSums{});
  const PackedTile tile(weight.values, weight.quantisation, first_output);
  const bool has_short_groups = weight.quantisation.group == kBlockInputs / 2;
  (has_short_groups ? multiply_integer_runs<2> : multiply_integer_runs<1>)(in, tile, weight.inputs(), sums);
}

void integer_gemm_tile(MatrixView out, const IntegerRows& in, const Linear& linear, int first_output) {
  alignas(kLineBytes) OutputSums sums[kIntegerRows];
  alignas(kLineBytes) OutputSums gates[kIntegerRows];
  multiply_integer_tile(in, linear.weight, first_output, std::span(sums, out.rows));
  if (linear.gate) multiply_integer_tile(in, linear.gate, first_output, std::span(gates, out.rows));
  for (int row = 0; row < out.rows; ++row)
    finish_tile(out, row, first_output, linear, sums[row].data(), gates[row].data());
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
