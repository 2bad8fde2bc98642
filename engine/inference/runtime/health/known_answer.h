#pragma once

#include <cstdint>

#include "engine/inference/backend/backend.h"

namespace lockstep {

/// A norm, two GEMMs and attention on made-up numbers. Devices that round alike agree on its result, and a sound one
/// always gives the same.
class KnownAnswer {
 public:
  /// What it needs of a back end, beyond any model's limits.
  static WorkLimits needs();

  /// Takes about 1 MiB of the back end's memory.
  KnownAnswer(Backend& backend, const WorkLimits& limits);

  /// Between steps: runs the kernels, and hashes what they give.
  uint64_t compute();

 private:
  MatrixView random(DType type, int rows, int columns);

  Backend& backend_;
  uint64_t key_ = 0;
  int rows_;
  MatrixView hidden_;
  Norm norm_;
  MatrixView normed_;
  Linear to_qkv_;
  MatrixView qkv_;
  Attention attention_;
  MatrixView head_;
  Linear to_result_;
  MatrixView result_;
};

}  // namespace lockstep
