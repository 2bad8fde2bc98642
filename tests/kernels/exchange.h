#pragma once

#include <vector>

#include "tests/kernels/test_rank.h"

namespace lockstep::test {

/// A step with one of each kind of gather and little else, on one rank of a stage. Its buffers stay where they are, so
/// a bucket can be replayed.
class Exchange {
 public:
  static constexpr int kColumns = 72;
  static constexpr int kTokens = 100;
  static constexpr float kEpsilon = 1e-5F;
  static inline const std::vector<Site> kSites{
      {SiteKind::Embedding}, {SiteKind::MlpHidden}, {SiteKind::AttentionOutput}, {SiteKind::MlpOutput}};

  /// The step's data, whole.
  struct Tensors {
    Values embedded;  ///< What gather_and_select chooses.
    Values wide;      ///< What gather completes.
    Values update;    ///< What gather_and_add adds twice, the second time with a norm.
  };

  struct Outcome {
    Values wide;
    Values hidden;
    Values normed;
    Values normed_apart;  ///< By Operations::normalize.
    std::vector<Record> records;
  };

  /// `slices` and `vocabularies` have a range for each rank of the stage.
  Exchange(TestRank& rank, DType type, const std::vector<Range>& slices, std::vector<Range> vocabularies, int tp_rank);

  /// Draws the batch's tokens and the tensors from its step.
  Tensors draw(Batch& batch) const;

  /// Spare rows hold NaN.
  Outcome run(const Batch& batch, const Tensors& tensors);

  /// Expects what a faultless step gives.
  void expect_sound(const Outcome& outcome, const Tensors& tensors) const;

 private:
  TestRank& rank_;
  DType type_;
  std::vector<Range> vocabularies_;
  int tp_rank_;
  GatherLayout candidates_;
  GatherLayout split_;
  std::vector<void*> slots_;  ///< For each of kSites.
  Values table_ = random_values(kTokens, kColumns, 1, type_);
  Values norm_weight_ = random_values(1, kColumns, 2, DType::Float32, 0.5F, 1);
  Values norm_bias_ = random_values(1, kColumns, 3, DType::Float32);
  MatrixView own_table_;
  Norm norm_;
  MatrixView whole_;
  MatrixView hidden_;
  MatrixView normed_;
  MatrixView normed_apart_;
};

}  // namespace lockstep::test
