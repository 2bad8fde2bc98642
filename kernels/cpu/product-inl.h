// Part of kernels.cpp, included once for each instruction set: matrix products.
//
// An output is kPartials chains of fused multiply-adds over rising k, reduced by Group::sum. The two ways below differ
// only in the order in which they visit the chains, so they give the same bits.

namespace lockstep::cpu::HWY_NAMESPACE {

/// One tile of outputs for each row, before bias and activation.
using TileSums = std::array<std::array<float, kTile>, kProductRows>;

/// kTile rows of a weight, in their own type.
template <typename Element>
struct WeightTile {
  const Element* data;
  int64_t stride;
  int inputs;  ///< Padded.
};

// ---- Few rows: memory sets the pace, so each weight goes straight from there to a register.

inline constexpr int kStreamedRows = 15;

template <int Rows, typename Element>
void stream_rows(const MatrixView& in, int first_row, const WeightTile<Element>& weight, TileSums& sums) {
  constexpr int kOutputs = Rows == 1 || kVectors == 1 ? 4 : 2;
  const float* x = floats(in, first_row);
  // Ask for later weights early. Long rows are streams of their own; short ones share pages, where the processor
  // follows only the order of memory.
  const bool long_rows = weight.inputs > 2048;
  const int64_t ahead = (long_rows ? kOutputs : kTile) * weight.stride;
  const int64_t per_output = long_rows ? weight.stride : kPartials;
  const int per_input = long_rows ? 1 : kOutputs;
  for (int output = 0; output < kTile; output += kOutputs) {
    const Element* w = weight.data + output * weight.stride;
    Group chains[Rows][kOutputs];
    LOCKSTEP_UNROLL for (auto& row : chains) { LOCKSTEP_UNROLL for (Group& chain : row) chain = Group::all(0); }
    for (int k = 0; k < weight.inputs; k += kPartials) {
      LOCKSTEP_UNROLL for (int o = 0; o < kOutputs; ++o) {
        __builtin_prefetch(w + ahead + k * per_input + o * per_output);
        const Group weights = Group::from(w + o * weight.stride + k);
        LOCKSTEP_UNROLL for (int r = 0; r < Rows; ++r) {
          chains[r][o].add_product(Group::from(x + r * in.stride + k), weights);
        }
      }
    }
    LOCKSTEP_UNROLL for (int r = 0; r < Rows; ++r) {
      LOCKSTEP_UNROLL for (int o = 0; o < kOutputs; ++o) sums[first_row + r][output + o] = chains[r][o].sum();
    }
  }
}

template <typename Element>
void multiply_streamed(const MatrixView& in, const WeightTile<Element>& weight, TileSums& sums) {
  int row = 0;
  for (; row + 3 <= in.rows; row += 3) stream_rows<3>(in, row, weight, sums);
  if (in.rows - row == 2) stream_rows<2>(in, row, weight, sums);
  if (in.rows - row == 1) stream_rows<1>(in, row, weight, sums);
}

// ---- Many rows: arithmetic sets the pace. A panel of weights is widened once into the first-level cache, and a block
// of rows × outputs fills the registers with one vector of each output's chains.

inline constexpr int kBlockRows = kLanes == 8 ? 3 : 6;  // AVX2 has 16 registers, the others 32.
inline constexpr int kBlockOutputs = 4;
inline constexpr int kPanelSteps = 256 / kLanes;  // 16 KiB
static_assert(kProductRows % kBlockRows == 0);

using Panel = Vector[kTile / kBlockOutputs][kPanelSteps][kBlockOutputs];
using RowChains = Group[kTile];

/// Takes one vector out of every kPartials inputs, `steps` times from input `first`.
template <typename Element>
HWY_INLINE void fill_panel(const WeightTile<Element>& weight, int first, int steps, Panel& panel) {
  for (int output = 0; output < kTile; ++output) {
    const Element* w = weight.data + output * weight.stride + first;
    for (int step = 0; step < steps; ++step) {
      __builtin_prefetch(w + kTile * weight.stride + step * kPartials, 0, 2);  // The next tile's.
      panel[output / kBlockOutputs][step][output % kBlockOutputs] = load(w + step * kPartials);
    }
  }
}

/// Carries on vector `part` of the chains of kBlockRows rows.
HWY_NOINLINE void multiply_panel(const std::array<const float*, kBlockRows>& x, const Panel& panel, int steps,
                                 RowChains* chains, int part, bool fresh) {
  for (int output = 0; output < kTile; output += kBlockOutputs) {
    Vector block[kBlockRows][kBlockOutputs];
    LOCKSTEP_UNROLL for (int r = 0; r < kBlockRows; ++r) {
      LOCKSTEP_UNROLL for (int o = 0; o < kBlockOutputs; ++o) {
        block[r][o] = fresh ? splat(0) : chains[r][output + o].parts[part];
      }
    }
    for (int step = 0; step < steps; ++step) {
      Vector inputs[kBlockRows];
      LOCKSTEP_UNROLL for (int r = 0; r < kBlockRows; ++r) inputs[r] = load(x[r] + step * kPartials);
      LOCKSTEP_UNROLL for (int o = 0; o < kBlockOutputs; ++o) {
        const Vector weights = panel[output / kBlockOutputs][step][o];
        LOCKSTEP_UNROLL for (int r = 0; r < kBlockRows; ++r) block[r][o] = hn::MulAdd(inputs[r], weights, block[r][o]);
      }
    }
    LOCKSTEP_UNROLL for (int r = 0; r < kBlockRows; ++r) {
      LOCKSTEP_UNROLL for (int o = 0; o < kBlockOutputs; ++o) chains[r][output + o].parts[part] = block[r][o];
    }
  }
}

template <typename Element>
void multiply_blocked(const MatrixView& in, const WeightTile<Element>& weight, TileSums& sums) {
  Panel panel;
  RowChains chains[kProductRows];
  for (int k = 0; k < weight.inputs; k += kPanelSteps * kPartials) {
    const int steps = std::min(kPanelSteps, (weight.inputs - k) / kPartials);
    for (int part = 0; part < kVectors; ++part) {
      const int first = k + part * kLanes;
      fill_panel(weight, first, steps, panel);
      for (int row = 0; row < in.rows; row += kBlockRows) {
        // A last, short block repeats its last row.
        std::array<const float*, kBlockRows> x;
        for (int r = 0; r < kBlockRows; ++r) x[r] = floats(in, std::min(row + r, in.rows - 1)) + first;
        multiply_panel(x, panel, steps, chains + row, part, k == 0);
      }
    }
  }
  for (int row = 0; row < in.rows; ++row) {
    for (int output = 0; output < kTile; ++output) sums[row][output] = chains[row][output].sum();
  }
}

// ---- The whole layer.

void multiply(const MatrixView& in, const MatrixView& weight, int first_output, TileSums& sums) {
  with_weight_type(weight.type, [&]<typename Element>(Element*) HWY_ATTR {
    const WeightTile<Element> tile{reinterpret_cast<const Element*>(weight.row(first_output)), weight.stride,
                                   round_up(in.columns, kTile)};
    if (in.rows <= kStreamedRows) {
      multiply_streamed(in, tile, sums);
    } else {
      multiply_blocked(in, tile, sums);
    }
  });
}

HWY_INLINE Group activate(const Group& x, Activation activation) {
  if (activation == Activation::None) return x;
  if (activation == Activation::Relu) {
    // Not a maximum, which would swallow NaN.
    return Group::map([](Vector lanes) HWY_ATTR { return hn::IfThenZeroElse(hn::Lt(lanes, splat(0)), lanes); }, x);
  }
  // Both are x / (1 + e^t). For GELU, (1 + tanh(u)) / 2 = 1 / (1 + e^-2u), where u = sqrt(2 / pi) (x + 0.044715 x³).
  const Group t = activation == Activation::Silu ? Group::all(0) - x
                                                 : Group::all(-1.5957691216F) * (x + Group::all(0.044715F) * x * x * x);
  return x / (Group::all(1) + exp(t));
}

void project(MatrixView out, MatrixView in, const Linear& linear, int first_output) {
  TileSums sums;
  TileSums gates;
  multiply(in, linear.weight, first_output, sums);
  if (linear.gate) multiply(in, linear.gate, first_output, gates);

  const int count = std::min(kTile, out.columns - first_output);
  const auto biased = [&](const std::array<float, kTile>& tile, const MatrixView& scale, const MatrixView& bias)
                          HWY_ATTR {
                            Group values = Group::from(tile.data());
                            if (scale) values = values * Group::from(floats(scale, 0) + first_output, count);
                            return bias ? values + Group::from(floats(bias, 0) + first_output, count) : values;
                          };
  for (int row = 0; row < in.rows; ++row) {
    const Group value = biased(sums[row], linear.scale, linear.bias);
    const Group active =
        activate(linear.gate ? biased(gates[row], linear.gate_scale, linear.gate_bias) : value, linear.activation);
    const Group result = linear.gate ? active * value : active;
    with_element_type(out.type, [&]<typename Element>(Element*) HWY_ATTR {
      result.to(reinterpret_cast<Element*>(out.row(row)) + first_output, count);
    });
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
