// The end of a linear layer that is more than one GEMM.

#include "kernels/cuda/gemm/finish_linear.h"
#include "kernels/cuda/gemm/gemm_epilogue.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kThreads = 256;

struct FinishArguments {
  MatrixView out;
  LinearTerms value;
  LinearTerms gate;
  Activation activation;
};

__device__ float total(const LinearTerms& terms, int row, int column) {
  float sum = row_of<float>(terms.base, row)[column];
  if (terms.adapter.data != nullptr) sum += row_of<float>(terms.adapter, row)[column];
  return terms.bias.data != nullptr ? sum + row_of<float>(terms.bias, 0)[column] : sum;
}

/// A thread has one element, since the rows of `out` may start anywhere.
__global__ void __launch_bounds__(kThreads) finish_linear_kernel(const __grid_constant__ FinishArguments args) {
  wait_for_earlier_kernels();
  const int row = blockIdx.y;
  const int column = blockIdx.x * kThreads + threadIdx.x;
  if (column >= args.out.columns) return;
  const float value = total(args.value, row, column);
  store(args.out, row, column,
        args.gate.base.data != nullptr ? activate(total(args.gate, row, column), args.activation) * value
                                       : activate(value, args.activation));
}

}  // namespace

void finish_linear(Stream& stream, MatrixView out, const LinearTerms& value, const LinearTerms& gate,
                   Activation activation) {
  if (out.columns == 0) return;
  stream.launch(finish_linear_kernel, {dim3(ceil_div(out.columns, kThreads), out.rows), kThreads},
                {out, value, gate, activation});
}

}  // namespace lockstep::cuda
