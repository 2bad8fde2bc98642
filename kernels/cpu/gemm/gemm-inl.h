// Part of kernels.cpp, included once for each instruction set: what ends every GEMM, and those of few rows.
//
// An output is kPartials chains of fused multiply-adds over rising k, reduced as Group::sum does. The way here and that
// of panels-inl.h differ only in the order in which they visit the chains, so they give the same bits.

namespace lockstep::cpu::HWY_NAMESPACE {

// Not a maximum, which would swallow NaN.
HWY_INLINE Vector relu_lanes(Vector x) { return hn::IfThenZeroElse(hn::Lt(x, splat(0)), x); }

HWY_INLINE Vector gelu_lanes(Vector x) {
  const Vector distance = hn::Abs(x);
  Vector exponent = splat(gelu_coefficient(0));
  LOCKSTEP_UNROLL for (int term = 1; term < kGeluTerms; ++term) {
    exponent = hn::MulAdd(exponent, distance, splat(gelu_coefficient(term)));
  }
  const Vector tail = exp_lanes(exponent * splat(0.693147181F));
  return x * hn::IfThenElse(hn::Lt(x, splat(0)), tail, splat(1) - tail);
}

HWY_INLINE Group activate(const Group& x, Activation activation) {
  // The last three are x / (1 + e^t).
  Group t = x;
  switch (activation) {
    case Activation::None:
      return x;
    case Activation::Relu:
      return Group::map([](Vector lanes) HWY_ATTR { return relu_lanes(lanes); }, x);
    case Activation::ReluSquared:
      return Group::map([](Vector lanes) HWY_ATTR { return relu_lanes(lanes) * relu_lanes(lanes); }, x);
    case Activation::Gelu:
      return Group::map([](Vector lanes) HWY_ATTR { return gelu_lanes(lanes); }, x);
    case Activation::Silu:
      t = Group::all(0) - x;
      break;
    case Activation::QuickGelu:
    case Activation::ClampedSwiglu:
      t = Group::all(-1.702F) * x;
      break;
    case Activation::GeluTanh:
      // (1 + tanh(u)) / 2 = 1 / (1 + e^-2u), where u = sqrt(2 / pi) (x + 0.044715 x³).
      t = Group::all(-1.5957691216F) * (x + Group::all(0.044715F) * x * x * x);
      break;
  }
  return x / (Group::all(1) + exp(t));
}

// Neither a minimum nor a maximum, which would swallow NaN.
HWY_INLINE Group clamped(const Group& x, float least, float most) {
  return Group::map(
      [&](Vector lanes) HWY_ATTR {
        return hn::IfThenElse(lanes > splat(most), splat(most),
                              hn::IfThenElse(lanes < splat(least), splat(least), lanes));
      },
      x);
}

HWY_INLINE Group gated(const Group& gate, const Group& value, Activation activation) {
  if (activation != Activation::ClampedSwiglu) return activate(gate, activation) * value;
  return activate(clamped(gate, -kInfinity, kSwigluLimit), activation) *
         (clamped(value, -kSwigluLimit, kSwigluLimit) + Group::all(1));
}

/// Takes a tile of one row from its sums through scale, bias and activation to `out`.
HWY_INLINE void finish_tile(const MatrixView& out, int row, int first_output, const Linear& linear, const float* sums,
                            const float* gates) {
  const int count = std::min(kTile, out.columns - first_output);
  const auto biased = [&](const float* tile, const MatrixView& scale, const MatrixView& bias) HWY_ATTR {
    Group values = Group::from(tile);
    if (scale) values = values * Group::from(floats(scale, 0) + first_output, count);
    return bias ? values + Group::from(floats(bias, 0) + first_output, count) : values;
  };
  const Group value = biased(sums, linear.weight.scales, linear.bias);
  const Group result = linear.gate
                           ? gated(biased(gates, linear.gate.scales, linear.gate_bias), value, linear.activation)
                           : activate(value, linear.activation);
  with_element_type(out.type, [&]<typename Element>(Element*) HWY_ATTR {
    result.to(reinterpret_cast<Element*>(out.row(row)) + first_output, count);
  });
}

// ---- Few rows: memory sets the pace, so each weight goes straight from there to a register.

/// kTile rows of a weight, in their own type.
template <typename Element>
struct WeightTile {
  const Element* data;
  int64_t stride;
  int inputs;  ///< Padded.
};

template <int Rows, typename Element>
void stream_rows(const MatrixView& in, int first_row, const WeightTile<Element>& weight, TileSums& sums) {
  // A core reads memory faster in several streams, pages apart, than in one. So the outputs that are computed together
  // are not neighbours, and each goes on through kRun rows.
  constexpr int kOutputs = Rows == 1 || kVectors == 1 ? 4 : 2;
  constexpr int kRun = kTile / kOutputs;
  const float* x = floats(in, first_row);
  const int64_t apart = kRun * weight.stride;
  for (int output = 0; output < kRun; ++output) {
    const Element* w = weight.data + output * weight.stride;
    // Short rows are asked for a tile early, and long ones when their stream has reached the row before.
    const int rows_ahead = weight.inputs <= 2048 ? kTile : (output + 1 < kRun ? 1 : kTile - output);
    const Element* ahead = w + rows_ahead * weight.stride;
    Group chains[Rows][kOutputs];
    LOCKSTEP_UNROLL for (auto& row : chains) { LOCKSTEP_UNROLL for (Group& chain : row) chain = Group::all(0); }
    for (int k = 0; k < weight.inputs; k += kPartials) {
      LOCKSTEP_UNROLL for (int o = 0; o < kOutputs; ++o) {
        __builtin_prefetch(ahead + o * apart + k);
        const Group weights = Group::from(w + o * apart + k);
        LOCKSTEP_UNROLL for (int r = 0; r < Rows; ++r) {
          chains[r][o].add_product(Group::from(x + r * in.stride + k), weights);
        }
      }
    }
    LOCKSTEP_UNROLL for (int r = 0; r < Rows; ++r) {
      LOCKSTEP_UNROLL for (int o = 0; o < kOutputs; ++o) sums[first_row + r][output + o * kRun] = chains[r][o].sum();
    }
  }
}

void multiply_tile(const MatrixView& in, const Weight& weight, int first_output, TileSums& sums) {
  const MatrixView& values = weight.values;
  if (weight.quantisation) return multiply_packed_tile(in, PackedTile(values, weight.quantisation, first_output), sums);
  with_element_type(values.type, [&]<typename Element>(Element*) HWY_ATTR {
    const WeightTile<Element> tile{reinterpret_cast<const Element*>(values.row(first_output)), values.stride,
                                   round_up(in.columns, kTile)};
    constexpr int kMostRows = kVectors == 1 ? 6 : 3;  // What the registers hold.
    constexpr auto kByRows = []<int... Less>(std::integer_sequence<int, Less...>) {
      return std::array{stream_rows<Less + 1, Element>...};
    }(std::make_integer_sequence<int, kMostRows>());
    for (int row = 0; row < in.rows; row += kMostRows) {
      kByRows[std::min(kMostRows, in.rows - row) - 1](in, row, tile, sums);
    }
  });
}

void gemm_tile(MatrixView out, MatrixView in, const Linear& linear, int first_output) {
  TileSums sums;
  TileSums gates;
  multiply_tile(in, linear.weight, first_output, sums);
  if (linear.gate) multiply_tile(in, linear.gate, first_output, gates);
  for (int row = 0; row < in.rows; ++row)
    finish_tile(out, row, first_output, linear, sums[row].data(), gates[row].data());
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
