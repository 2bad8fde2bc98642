#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>

#include <cublasLt.h>

#include "engine/backend/backend.h"
#include "kernels/cuda/stream.h"

namespace lockstep::cuda {

/// 16-bit products of many rows, through cuBLASLt.
///
/// Without split-K most of its algorithms give the bits of stream_product, but nothing promises that. So one is used
/// only after its whole output has equalled ours, for that shape of weight and that class of row counts.
class LibraryProducts {
 public:
  LibraryProducts(const WorkLimits& limits, Stream& stream);
  ~LibraryProducts();

  void prepare(const MatrixView& weight, int max_rows);

  /// Operations::project. Returns false, leaving `out` alone, if stream_product has to do it, or is faster.
  bool project(MatrixView out, MatrixView in, const Linear& linear);

 private:
  class Library;
  using Shape = std::pair<int, int>;
  using Algorithms = std::map<int, std::optional<cublasLtMatmulAlgo_t>>;  ///< By the most rows of their class.

  MatrixView sums_for(const MatrixView& weight, int rows, int index) const;
  std::optional<cublasLtMatmulAlgo_t> find_exact_algorithm(const MatrixView& in, const MatrixView& weight);

  Stream& stream_;
  std::unique_ptr<Library> library_;  ///< Null if the host lacks cuBLASLt.
  DeviceMemory<float> sums_;
  std::map<Shape, Algorithms> algorithms_;
};

}  // namespace lockstep::cuda
