#pragma once

#include "engine/backend/operations.h"
#include "kernels/cuda/device_math.cuh"

namespace lockstep::cuda {

__device__ inline float activate(float x, Activation activation) {
  if (activation == Activation::None) return x;
  if (activation == Activation::Relu) return x < 0 ? 0 : x;  // keeps NaN
  // Both are x times a logistic function; GELU's tanh(u) is 2 logistic(2u) - 1.
  const float steepness = activation == Activation::Silu ? x : 1.5957691216F * (x + 0.044715F * x * x * x);
  return __fdividef(x, 1.0F + power_of_two(-1.44269504089F * steepness));
}

/// What becomes of an output's sums. Every product kernel ends here or in finish_tile(), so all round alike.
__device__ inline float finish_output(const Linear& linear, int output, float sum, float gate_sum) {
  if (linear.scale.data != nullptr) sum *= row_of<float>(linear.scale, 0)[output];
  if (linear.bias.data != nullptr) sum += row_of<float>(linear.bias, 0)[output];
  if (linear.gate.data == nullptr) return activate(sum, linear.activation);
  if (linear.gate_scale.data != nullptr) gate_sum *= row_of<float>(linear.gate_scale, 0)[output];
  if (linear.gate_bias.data != nullptr) gate_sum += row_of<float>(linear.gate_bias, 0)[output];
  return activate(gate_sum, linear.activation) * sum;
}

}  // namespace lockstep::cuda
