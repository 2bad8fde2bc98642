#pragma once

#include "engine/inference/backend/gelu.h"
#include "engine/inference/backend/operations.h"
#include "kernels/cuda/primitives/device_math.cuh"

namespace lockstep::cuda {

__device__ inline float exact_gelu(float x) {
  float exponent = gelu_coefficient(0);
#pragma unroll
  for (int term = 1; term < kGeluTerms; ++term) exponent = __fmaf_rn(exponent, fabsf(x), gelu_coefficient(term));
  const float tail = power_of_two(exponent);
  return x * (x < 0 ? tail : 1.0F - tail);
}

__device__ inline float activate(float x, Activation activation) {
  if (activation == Activation::None) return x;
  if (activation == Activation::Relu) return x < 0 ? 0 : x;  // keeps NaN
  if (activation == Activation::ReluSquared) return x < 0 ? 0 : x * x;
  if (activation == Activation::Gelu) return exact_gelu(x);
  // The others are x times a logistic function; GELU's tanh(u) is 2 logistic(2u) - 1.
  float steepness = x;
  if (activation == Activation::QuickGelu) steepness = 1.702F * x;
  if (activation == Activation::GeluTanh) steepness = 1.5957691216F * (x + 0.044715F * x * x * x);
  return __fdividef(x, 1.0F + power_of_two(-1.44269504089F * steepness));
}

/// The comparisons keep NaN.
__device__ inline float clamped_swiglu(float gate, float value) {
  const float held = value > kSwigluLimit ? kSwigluLimit : value < -kSwigluLimit ? -kSwigluLimit : value;
  return activate(gate > kSwigluLimit ? kSwigluLimit : gate, Activation::QuickGelu) * (held + 1.0F);
}

/// What becomes of one output's sums. Every GEMM kernel ends here or in finish_tile(), so all round alike.
class OutputFinisher {
 public:
  /// Reads only weights, so it need not wait for earlier kernels.
  __device__ OutputFinisher(const Linear& linear, int output)
      : linear_(linear),
        of_weight_(linear.weight.scales, linear.bias, output),
        of_gate_(linear.gate.scales, linear.gate_bias, output) {}

  __device__ float operator()(float sum, float gate_sum) const { return (*this)(sum, gate_sum, linear_.activation); }

  /// For a caller that knows the layer's activation when it is compiled.
  __device__ float operator()(float sum, float gate_sum, Activation activation) const {
    if (activation == Activation::ClampedSwiglu) return clamped_swiglu(of_gate_(gate_sum), of_weight_(sum));
    const float active = activate(linear_.gate ? of_gate_(gate_sum) : of_weight_(sum), activation);
    return linear_.gate ? active * of_weight_(sum) : active;
  }

 private:
  struct Affine {
    float scale;
    float bias;

    /// Multiplying by 1 and adding -0 change no bit.
    __device__ Affine(const MatrixView& scales, const MatrixView& biases, int output)
        : scale(scales.data != nullptr ? row_of<float>(scales, 0)[output] : 1.0F),
          bias(biases.data != nullptr ? row_of<float>(biases, 0)[output] : -0.0F) {}

    __device__ float operator()(float sum) const { return sum * scale + bias; }
  };

  const Linear& linear_;
  Affine of_weight_;
  Affine of_gate_;
};

/// The same for four neighbouring outputs, of which those from `end` on are not wanted.
class QuadFinisher {
 public:
  __device__ QuadFinisher(const Linear& linear, int first, int end)
      : activation_(linear.activation),
        outputs_{{linear, min(first, end - 1)},
                 {linear, min(first + 1, end - 1)},
                 {linear, min(first + 2, end - 1)},
                 {linear, min(first + 3, end - 1)}} {}

  /// The usual activations cost one branch for all four.
  __device__ Quad operator()(const Quad& sums, const Quad& gate_sums) const {
    if (activation_ == Activation::None) return finish(sums, gate_sums, Activation::None);
    if (activation_ == Activation::Silu) return finish(sums, gate_sums, Activation::Silu);
    return finish(sums, gate_sums, activation_);
  }

 private:
  __device__ Quad finish(Quad sums, const Quad& gate_sums, Activation activation) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) sums.at[i] = outputs_[i](sums.at[i], gate_sums.at[i], activation);
    return sums;
  }

  Activation activation_;
  OutputFinisher outputs_[4];
};

}  // namespace lockstep::cuda
