#pragma once

#include <cstddef>
#include <vector>

#include "engine/inference/model/blocks/block_layout.h"

namespace lockstep {

class BlockMemory;

/// A rank's outputs of one linear layer, in whatever formats its pieces have, and with their adapters.
class LinearLayer {
 public:
  /// One that the block does not have.
  LinearLayer() = default;
  LinearLayer(const LinearLayout& layout, const BlockMemory& memory, Activation activation);

  explicit operator bool() const { return !runs_.empty(); }

  /// Announces every GEMM that forward() makes.
  void prepare(Backend& backend) const;

  void forward(Operations& ops, MatrixView out, MatrixView in) const;

 private:
  /// A weight or a gate whose terms are computed one by one.
  struct Projection {
    Weight weight;
    Weight adapter_a;
    Weight adapter_b;
    MatrixView low_rank;  ///< A x.
    LinearTerms terms;

    LinearTerms compute(Operations& ops, MatrixView in) const;
  };

  struct Run {
    Range columns;
    Linear fused;  ///< If it has a weight, the run is this one GEMM.
    Projection value;
    Projection gate;
  };

  std::vector<Run> runs_;
  int max_rows_ = 0;
  Activation activation_ = Activation::None;
};

}  // namespace lockstep
