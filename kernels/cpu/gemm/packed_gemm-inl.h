// Part of kernels.cpp, included once for each instruction set: GEMMs of few rows with quantised weights, in float32.
// Their sums have the order of gemm-inl.h.

namespace lockstep::cpu::HWY_NAMESPACE {

/// The partial sums of a quantised tile for one row. They wait in memory from one chunk to the next.
using TileChains = float[kPartials][kTile];

/// The weights of two neighbouring partial sums stay in registers while every row goes past them.
template <typename ChunkType>
HWY_INLINE void multiply_partials(const ChunkType& chunk, int64_t pair, const float* x, int64_t stride,
                                  std::span<TileChains> rows) {
  constexpr int kSteps = 4;
  LOCKSTEP_UNROLL for (int output = 0; output < kTile; output += kLanes) {
    LOCKSTEP_UNROLL for (int step = 0; step < kChunkSteps; step += kSteps) {
      WeightPair weights[kSteps];
      LOCKSTEP_UNROLL for (int s = 0; s < kSteps; ++s) weights[s] = chunk.weights(step + s, pair, output);
      const float* inputs = x + step * kPartials + 2 * pair;
      for (TileChains& chains : rows) {
        LOCKSTEP_UNROLL for (int i = 0; i < 2; ++i) {
          float* chain = &chains[2 * pair + i][output];
          Vector sum = load(chain);
          LOCKSTEP_UNROLL for (int s = 0; s < kSteps; ++s) {
            sum = hn::MulAdd(splat(inputs[s * kPartials + i]), weights[s][i], sum);
          }
          store(sum, chain);
        }
        inputs += stride;
      }
    }
  }
}

/// The tree of Group::sum, for each output.
HWY_INLINE Group sum_of(TileChains& chains) {
  for (int apart = kPartials / 2; apart > 0; apart /= 2) {
    for (int i = 0; i < apart; ++i) (Group::from(chains[i]) + Group::from(chains[i + apart])).to(chains[i]);
  }
  return Group::from(chains[0]);
}

/// The most rows whose inputs and partial sums fit the first-level cache together.
inline constexpr int kRowsPerPass = 12;

template <typename ChunkType>
HWY_NOINLINE void stream_packed_rows(const MatrixView& in, Range rows, const PackedTile& tile, TileSums& sums) {
  alignas(kLineBytes) TileChains chains[kRowsPerPass];
  std::memset(chains, 0, rows.size() * sizeof(TileChains));
  Prefetcher ahead(tile);
  const float* x = floats(in, rows.begin);
  for (int index = 0; index < tile.chunks(); ++index, x += kQuantChunk) {
    const ChunkType chunk(tile, index);
    for (int pair = 0; pair < kStepPairs; ++pair) {
      if (pair % (kStepPairs / kChunkBlocks) == 0) ahead.advance(1);
      if (rows.size() == 1) {  // It gets code without a loop over rows.
        multiply_partials(chunk, pair, x, 0, std::span(chains, 1));
      } else {
        multiply_partials(chunk, pair, x, in.stride, std::span(chains, rows.size()));
      }
    }
  }
  for (int row = 0; row < rows.size(); ++row) sum_of(chains[row]).to(sums[rows.begin + row].data());
}

void multiply_packed_tile(const MatrixView& in, const PackedTile& tile, TileSums& sums) {
  with_chunk_type(tile.format(), [&]<typename ChunkType>(ChunkType*) HWY_ATTR {
    const int passes = ceil_div(in.rows, kRowsPerPass);
    for (int pass = 0; pass < passes; ++pass)
      stream_packed_rows<ChunkType>(in, {in.rows * pass / passes, in.rows * (pass + 1) / passes}, tile, sums);
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
