// Part of kernels.cpp, included once for each instruction set: GEMMs of few rows with quantised weights. Their sums
// have the order of gemm-inl.h.

namespace lockstep::cpu::HWY_NAMESPACE {

/// Asks for a quantised weight's bytes at the pace at which they are used, but earlier.
struct Prefetcher {
  /// A page beyond the minima of a superblock, which are read first and lie up to two chunks on.
  static constexpr int kAheadBytes = 8192;

  const std::byte* reached;
  int64_t row_bytes;  ///< In one chunk.

  HWY_INLINE void advance(int rows) {
    const int64_t bytes = rows * row_bytes;
    for (int64_t line = 0; line < bytes; line += kLineBytes) __builtin_prefetch(reached + kAheadBytes + line);
    reached += bytes;
  }
};

/// The partial sums of a quantised tile for one row. They wait in memory from one chunk to the next.
using TileChains = float[kTile][kPartials];

/// Each weight is used as soon as it is made.
template <typename ChunkType>
HWY_INLINE void multiply_one_row(const ChunkType& chunk, const float* x, TileChains& chains, Prefetcher& ahead) {
  constexpr int kOutputs = kLanes == 8 ? 2 : 4;
  for (int64_t output = 0; output < kTile; output += kOutputs) {
    ahead.advance(kOutputs);
    Group block[kOutputs];
    LOCKSTEP_UNROLL for (int o = 0; o < kOutputs; ++o) block[o] = Group::from(chains[output + o]);
    LOCKSTEP_UNROLL for (int step = 0; step < kChunkSteps; ++step) {
      const Group inputs = Group::from(x + step * kPartials);
      LOCKSTEP_UNROLL for (int o = 0; o < kOutputs; ++o) {
        Group weights;
        LOCKSTEP_UNROLL for (int v = 0; v < kVectors; ++v) weights.parts[v] =
            chunk.weights(output + o, step, v * kLanes);
        block[o].add_product(inputs, weights);
      }
    }
    LOCKSTEP_UNROLL for (int o = 0; o < kOutputs; ++o) block[o].to(chains[output + o]);
  }
}

/// A block of weights stays in registers while every row goes past it.
template <typename ChunkType>
HWY_INLINE void multiply_rows(const ChunkType& chunk, const float* x, int64_t stride, std::span<TileChains> rows,
                              Prefetcher& ahead) {
  constexpr int kOutputs = kLanes == 8 ? 2 : 4;  // AVX2 has 16 registers, the others 32.
  constexpr int kSteps = 4;
  for (int64_t output = 0; output < kTile; output += kOutputs) {
    ahead.advance(kOutputs);
    LOCKSTEP_UNROLL for (int step = 0; step < kChunkSteps; step += kSteps) {
      for (int lane = 0; lane < kPartials; lane += kLanes) {
        Vector weights[kOutputs][kSteps];
        LOCKSTEP_UNROLL for (int o = 0; o < kOutputs; ++o) {
          LOCKSTEP_UNROLL for (int s = 0; s < kSteps; ++s) weights[o][s] = chunk.weights(output + o, step + s, lane);
        }
        const float* inputs = x + step * kPartials + lane;
        for (TileChains& chains : rows) {
          Vector terms[kSteps];
          LOCKSTEP_UNROLL for (int s = 0; s < kSteps; ++s) terms[s] = load(inputs + s * kPartials);
          LOCKSTEP_UNROLL for (int o = 0; o < kOutputs; ++o) {
            Vector sum = load(&chains[output + o][lane]);
            LOCKSTEP_UNROLL for (int s = 0; s < kSteps; ++s) sum = hn::MulAdd(terms[s], weights[o][s], sum);
            store(sum, &chains[output + o][lane]);
          }
          inputs += stride;
        }
      }
    }
  }
}

/// The most rows whose inputs and partial sums fit the first-level cache together.
inline constexpr int kRowsPerPass = 12;

template <typename ChunkType>
HWY_NOINLINE void stream_packed_rows(const MatrixView& in, Range rows, const PackedTile& tile, TileSums& sums) {
  alignas(kLineBytes) TileChains chains[kRowsPerPass];
  std::memset(chains, 0, rows.size() * sizeof(TileChains));
  Prefetcher ahead{tile.codes(0, 0), tile.chunk_bytes() / kTile};
  const float* x = floats(in, rows.begin);
  for (int index = 0; index < tile.chunks(); ++index, x += kQuantChunk) {
    const ChunkType chunk(tile, index, {0, kTile});
    if (rows.size() == 1) {
      multiply_one_row(chunk, x, chains[0], ahead);
    } else {
      multiply_rows(chunk, x, in.stride, std::span(chains, rows.size()), ahead);
    }
  }
  for (int row = 0; row < rows.size(); ++row) {
    for (int output = 0; output < kTile; ++output)
      sums[rows.begin + row][output] = Group::from(chains[row][output]).sum();
  }
}

void multiply_packed_tile(const MatrixView& in, const PackedTile& tile, TileSums& sums) {
  with_chunk_type(tile.format(), [&]<typename ChunkType>(ChunkType*) HWY_ATTR {
    const int passes = ceil_div(in.rows, kRowsPerPass);
    for (int pass = 0; pass < passes; ++pass)
      stream_packed_rows<ChunkType>(in, {in.rows * pass / passes, in.rows * (pass + 1) / passes}, tile, sums);
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
