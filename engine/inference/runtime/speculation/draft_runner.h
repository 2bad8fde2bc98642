#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "engine/inference/model/decoder.h"
#include "engine/inference/runtime/rank.h"

namespace lockstep {

/// A draft layer or a draft model, whole on the leader's device. It has a back end and a recorder of its own, so its
/// graphs, collectives and NaN are none of the job's. Of the model's memory it only reads.
class DraftRunner {
 public:
  /// The leader's part of the model.
  struct Model {
    const ShardLayout& layout;
    const Weights& weights;
    MatrixView final_states;  ///< See Decoder.
  };

  /// Loads the drafter of the spec's plan.
  DraftRunner(const RankSpec& spec, const RankParts& parts, const Model& model, const LoadObserver& loaded);

  const Capacity& capacity() const { return capacity_; }
  const CacheShape& cache_shape() const { return cache_shape_; }

  /// A draft layer does: each row of its batch needs a hidden state. A draft model keeps and uses none.
  bool reads_hidden_states() const { return ring_.rows > 0; }

  /// Keeps the hidden states in these rows of the model's last step, under consecutive numbers, and returns the first.
  /// They take the place of the oldest.
  int64_t keep_states(std::span<const int> rows);
  bool has_state(int64_t number) const {
    return number >= std::max<int64_t>(kept_states_ - ring_.rows, 0) && number < kept_states_;
  }

  /// Gives the next batch's rows these states. One that is no longer kept, or kNoState, is zero.
  void use_kept_states(std::span<const int64_t> numbers);
  static constexpr int64_t kNoState = -1;

  /// Gives them the states that the last batch has left in these rows.
  void use_own_states(std::span<const int> rows);

  /// For a batch without a bucket, whose logits are not wanted.
  void fill_cache(const Batch& batch);

  /// Returns a summary for each row of logits.
  std::vector<LogitSummary> run(const Batch& batch);

  /// From the logits of the last run(), among the first `vocabulary`.
  std::vector<ChosenToken> choose_tokens(std::span<const TokenChoice> choices, int vocabulary);

 private:
  void copy_rows(MatrixView out, MatrixView in, std::span<const int> rows);

  Recorder recorder_;
  Capacity capacity_;
  CacheShape cache_shape_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Decoder> decoder_;
  MatrixView model_states_;
  MatrixView ring_;
  MatrixView input_states_;
  MatrixView logits_;
  int64_t kept_states_ = 0;
};

}  // namespace lockstep
