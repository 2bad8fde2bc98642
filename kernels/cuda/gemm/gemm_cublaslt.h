#pragma once

#include <map>
#include <optional>
#include <utility>

#include "engine/inference/backend/operations.h"
#include "kernels/cuda/gemm/cublas_lt.h"

namespace lockstep::cuda {

/// 16-bit GEMMs of many rows, through cuBLASLt.
///
/// Without split-K most of its algorithms give the bits of gemm_skinny, but nothing promises that. So one is used
/// only after its whole output has equalled ours, for that shape of weight and that class of row counts.
class CublasLtGemm {
 public:
  /// Throws if the host lacks cuBLASLt.
  CublasLtGemm(Stream& stream, std::span<std::byte> scratch);

  void prepare(const MatrixView& weight, int max_rows);

  /// Operations::linear. Returns false, leaving `out` alone, if gemm_skinny has to do it, or is faster.
  bool run(MatrixView out, MatrixView in, const Linear& linear);

 private:
  using Shape = std::pair<int, int>;
  using Algorithms = std::map<int, std::optional<cublasLtMatmulAlgo_t>>;  ///< By the most rows of their class.

  /// One call for each segment, added to the one before. False if the algorithm does not take these operands.
  bool multiply(const cublasLtMatmulAlgo_t& algorithm, MatrixView sums, MatrixView in, MatrixView weight);
  MatrixView sums_for(const MatrixView& weight, int rows, int index) const;
  std::optional<cublasLtMatmulAlgo_t> find_exact_algorithm(const MatrixView& in, const MatrixView& weight);

  Stream& stream_;
  CublasLt library_;
  float* sums_;
  std::map<Shape, Algorithms> algorithms_;
};

}  // namespace lockstep::cuda
