#pragma once

#include <memory>
#include <span>
#include <vector>

#include <cublasLt.h>

#include "engine/inference/backend/matrix.h"
#include "kernels/cuda/runtime/stream.h"

namespace lockstep::cuda {

/// NVIDIA's library of GEMMs, loaded at run time.
class CublasLt {
 public:
  enum class Splitting : uint8_t { Forbidden, Allowed };

  /// out = in · weightᵀ over some of the inputs. Unless those are the first, the result is added to `out`.
  struct Operands {
    MatrixView out;
    MatrixView in;
    MatrixView weight;
    Range inputs;
  };

  /// Throws if the host lacks the library. `splitting` is of the inputs, among thread blocks.
  CublasLt(std::span<std::byte> workspace, Splitting splitting);
  ~CublasLt();

  /// The likely fastest first.
  std::vector<cublasLtMatmulAlgo_t> candidates(const Operands& operands) const;

  /// False if the algorithm does not take these operands.
  bool multiply(const cublasLtMatmulAlgo_t& algorithm, const Operands& operands, Stream& stream) const;

 private:
  struct Handles;

  std::span<std::byte> workspace_;
  std::unique_ptr<Handles> handles_;
};

}  // namespace lockstep::cuda
