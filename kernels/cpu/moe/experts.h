#pragma once

#include "kernels/cpu/gemm/gemm.h"

namespace lockstep::cpu {

/// The operations on experts. Each expert's rows are copied together, and go through the ordinary GEMM.
class ExpertRunner {
 public:
  ExpertRunner(const Kernels& kernels, ThreadPool& pool, GemmDispatcher& gemm)
      : kernels_(kernels), pool_(pool), gemm_(gemm) {}

  /// `logits` and `out` have only live rows.
  void route(MatrixView logits, const Routing& routing) const;
  void linear(MatrixView out, MatrixView in, const ExpertLinear& layer, const Routing& routing);
  void combine(MatrixView out, MatrixView pairs, const Routing& routing) const;

 private:
  const Kernels& kernels_;
  ThreadPool& pool_;
  GemmDispatcher& gemm_;
  Block rows_;
};

}  // namespace lockstep::cpu
