// Part of kernels.cpp, included once for each instruction set: GEMMs of many rows.
//
// Arithmetic sets the pace, so a lane holds an output, and each of the kPartials partial sums is a product of its own
// over every sixteenth input. A block of rows × outputs then stays in registers for a whole chain, and the reduction
// tree adds whole vectors. Both operands are first dealt to the partial sums, so that each product reads in sequence.

namespace lockstep::cpu::HWY_NAMESPACE {

inline constexpr int kBlockVectors = kLanes == 8 ? 2 : 4;  // AVX2 has 16 registers, the others 32.
inline constexpr int kBlockOutputs = kBlockVectors * kLanes;

/// Fills each 128 bits of a vector from another row: the first, the fifth, and so on.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> load_quads(Tag tag, const std::byte* source, int64_t row_bytes) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::BitCast(tag, hn::LoadU(hn::Repartition<uint8_t, Tag>(), reinterpret_cast<const uint8_t*>(source)));
  } else {
    const hn::Half<Tag> half;
    const std::byte* upper = source + static_cast<int64_t>(hn::MaxLanes(half)) * row_bytes;
    return hn::Combine(tag, load_quads(half, upper, row_bytes), load_quads(half, source, row_bytes));
  }
}

/// Lane r of vector i is word i of row r. No shuffle crosses 128 bits, which would be slower.
HWY_INLINE std::array<hn::Vec<Words>, 4> load_transposed(const std::byte* source, int64_t row_bytes) {
  std::array<hn::Vec<Words>, 4> quads;
  LOCKSTEP_UNROLL for (int i = 0; i < 4; ++i) quads[i] = load_quads(Words(), source + i * row_bytes, row_bytes);
  LOCKSTEP_UNROLL for (int round = 0; round < 2; ++round) {
    quads = {hn::InterleaveLower(Words(), quads[0], quads[2]), hn::InterleaveUpper(Words(), quads[0], quads[2]),
             hn::InterleaveLower(Words(), quads[1], quads[3]), hn::InterleaveUpper(Words(), quads[1], quads[3])};
  }
  return quads;
}

/// The element at this place of each word.
template <typename Element>
HWY_INLINE Vector element_of(hn::Vec<Words> words, int place) {
  if constexpr (std::is_same_v<Element, float>) {
    return hn::BitCast(Floats(), words);
  } else if constexpr (std::is_same_v<Element, hwy::bfloat16_t>) {
    return hn::BitCast(Floats(), place == 0 ? hn::ShiftLeft<16>(words) : words & hn::Set(Words(), 0xFFFF0000));
  } else {
    const auto bits =
        hn::BitCast(Integers(), place == 0 ? words & hn::Set(Words(), 0xFFFF) : hn::ShiftRight<16>(words));
    const auto halves = hn::DemoteTo(hn::Rebind<uint16_t, Floats>(), bits);
    return hn::PromoteTo(Floats(), hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), halves));
  }
}

/// Takes kLanes groups, `source_stride` apart, and stores a vector of their elements i at `target + i * target_stride`.
template <typename Element>
HWY_INLINE void deal(const Element* source, int64_t source_stride, float* target, int64_t target_stride) {
  constexpr int kPerWord = sizeof(uint32_t) / sizeof(Element);
  const int64_t row_bytes = source_stride * int64_t{sizeof(Element)};
  LOCKSTEP_UNROLL for (int first = 0; first < kPartials; first += 4 * kPerWord) {
    const auto words = load_transposed(reinterpret_cast<const std::byte*>(source + first), row_bytes);
    LOCKSTEP_UNROLL for (int i = 0; i < 4 * kPerWord; ++i) {
      store(element_of<Element>(words[i / kPerWord], i % kPerWord), target + (first + i) * target_stride);
    }
  }
}

void deal_row(const void* source, DType type, int count, const DealtRows& target) {
  std::array<float, kLanes * kPartials> chunk;
  for (int term = 0; term < target.terms; term += kLanes) {
    const int first = term * kPartials;
    const int taken = std::min(kLanes * kPartials, count - first);
    widen(static_cast<const std::byte*>(source) + first * size_of(type), type, chunk.data(), taken);
    std::fill(chunk.begin() + taken, chunk.end(), 0.0F);
    deal(chunk.data(), kPartials, target.data + term, target.partial_stride);
  }
}

/// Of its first term, among the weights of a partial sum.
HWY_INLINE int place_of_output(int output, int terms) {
  return output / kBlockOutputs * kBlockOutputs * terms + output % kBlockOutputs;
}

/// Lays `panel` out as [partial sum][block of outputs][term][output]. A short block repeats its last outputs.
void deal_weights(const MatrixView& panel, int terms, float* target) {
  with_element_type(panel.type, [&]<typename Element>(Element*) HWY_ATTR {
    for (int output = 0; output < round_up(panel.rows, kBlockOutputs); output += kLanes) {
      const auto* source = reinterpret_cast<const Element*>(panel.row(std::min(output, panel.rows - kLanes)));
      float* place = target + place_of_output(output, terms);
      for (int term = 0; term < terms; ++term) {
        deal(source + term * kPartials, panel.stride, place + term * kBlockOutputs,
             PanelScratch::partial_floats(terms));
      }
    }
  });
}

/// The same for a quantised panel.
void deal_packed(const MatrixView& panel, QuantFormat format, int terms, float* target) {
  for (int first = 0; first < round_up(panel.rows, kBlockOutputs); first += kTile) {
    const PackedTile tile(panel, format, std::min(first, panel.rows - kTile));
    for (int chunk = 0; chunk < tile.chunks(); ++chunk) {
      dequantise_chunk(tile, chunk, target + place_of_output(first, terms) + chunk * kChunkSteps * kBlockOutputs,
                       kBlockOutputs, PanelScratch::partial_floats(terms));
    }
  }
}

/// The sums that wait for their neighbours in the reduction tree: levels of [row][kPanelOutputs], the newest on top.
struct SumStack {
  float* top;  ///< The first free level.
  int64_t level_floats;
};

/// Computes one partial sum of a block, adds it to the top `merges` levels in turn, and stores it in their place.
HWY_NOINLINE void multiply_block(const float* x, int x_stride, const float* weights, int terms, SumStack sums,
                                 int merges) {
  Vector block[kBlockRows][kBlockVectors];
  const auto for_each_vector = [&](const auto& visit) HWY_ATTR {
    LOCKSTEP_UNROLL for (int r = 0; r < kBlockRows; ++r) {
      LOCKSTEP_UNROLL for (int v = 0; v < kBlockVectors; ++v) visit(block[r][v], r * kPanelOutputs + v * kLanes);
    }
  };
  for_each_vector([](Vector& sum, int /*place*/) HWY_ATTR { sum = splat(0); });
  for (int term = 0; term < terms; ++term) {
    __builtin_prefetch(x + kBlockRows * (x_stride + term));  // The next block's rows.
    Vector w[kBlockVectors];
    LOCKSTEP_UNROLL for (int v = 0; v < kBlockVectors; ++v) w[v] = load(weights + term * kBlockOutputs + v * kLanes);
    LOCKSTEP_UNROLL for (int r = 0; r < kBlockRows; ++r) {
      const Vector input = splat(x[r * x_stride + term]);
      LOCKSTEP_UNROLL for (int v = 0; v < kBlockVectors; ++v) block[r][v] = hn::MulAdd(input, w[v], block[r][v]);
    }
  }
  for (int merge = 0; merge < merges; ++merge) {
    sums.top -= sums.level_floats;
    for_each_vector([&](Vector& sum, int place) HWY_ATTR { sum = load(sums.top + place) + sum; });
  }
  for_each_vector([&](Vector& sum, int place) HWY_ATTR { store(sum, sums.top + place); });
}

/// Leaves the sums of `rows` rows in the first free level of `sums`.
void multiply_panel(const DealtRows& in, int rows, const Weight& weight, int first_output, float* dealt,
                    SumStack sums) {
  const int all_outputs = round_up(weight.outputs(), kTile);
  const MatrixView panel = weight.values.sub_rows({first_output, std::min(first_output + kPanelOutputs, all_outputs)});
  if (weight.quantisation) {
    deal_packed(panel, weight.quantisation, in.terms, dealt);
  } else {
    deal_weights(panel, in.terms, dealt);
  }

  // The next panel is asked for bit by bit, while memory has nothing else to do.
  const std::byte* ahead = panel.row(panel.rows);
  const int blocks = kPartials * ceil_div(panel.rows, kBlockOutputs) * ceil_div(rows, kBlockRows);
  const int64_t lines_per_block = ceil_div<int64_t>(panel.rows * panel.stride_bytes(), int64_t{blocks} * kLineBytes);

  // The leaves of Group::sum's tree, from left to right. Each trailing 1 of a turn completes a subtree.
  constexpr std::array<int, kPartials> kLeaves{0, 8, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7, 15};
  for (unsigned turn = 0; turn < kPartials; ++turn) {
    const int partial = kLeaves[turn];
    const int merges = std::countr_one(turn);
    for (int output = 0; output < panel.rows; output += kBlockOutputs) {
      const float* weights = dealt + partial * PanelScratch::partial_floats(in.terms) + output * in.terms;
      for (int row = 0; row < rows; row += kBlockRows) {
        for (int64_t line = 0; line < lines_per_block; ++line, ahead += kLineBytes) __builtin_prefetch(ahead, 0, 2);
        multiply_block(in.at(partial, row), in.row_stride(), weights, in.terms,
                       {sums.top + row * kPanelOutputs + output, sums.level_floats}, merges);
      }
    }
    sums.top += (1 - merges) * sums.level_floats;
  }
}

void gemm_panel(MatrixView out, const DealtRows& in, const Linear& linear, int first_output,
                const PanelScratch& scratch) {
  const int64_t level_floats = PanelScratch::level_floats(out.rows);
  float* gates = scratch.sums + level_floats;
  multiply_panel(in, out.rows, linear.weight, first_output, scratch.weights, {scratch.sums, level_floats});
  if (linear.gate) multiply_panel(in, out.rows, linear.gate, first_output, scratch.weights, {gates, level_floats});
  for (int row = 0; row < out.rows; ++row) {
    for (int output = 0; output < std::min(kPanelOutputs, out.columns - first_output); output += kTile) {
      const int place = row * kPanelOutputs + output;
      finish_tile(out, row, first_output + output, linear, scratch.sums + place, gates + place);
    }
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
