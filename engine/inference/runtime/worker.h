#pragma once

#include <memory>
#include <vector>

#include "engine/inference/links/rank_links.h"
#include "engine/inference/model/decoder.h"
#include "engine/inference/runtime/health/scrubber.h"
#include "engine/inference/runtime/rank.h"
#include "engine/inference/runtime/speculation/draft_runner.h"
#include "engine/inference/runtime/step_plan.h"

namespace lockstep {

/// What every rank is, leader or not: a loaded part of the model, joined to its peers, that runs steps.
class Worker {
 public:
  /// Opens the device, loads and joins, showing each phase in the recorder.
  Worker(const RankSpec& spec, const RankParts& parts, Recorder& recorder, Rendezvous& rendezvous);

  /// Returns false if a check has failed, here or on a peer. Nothing computed since may be used.
  /// `host_work` is for Backend::run_beside().
  [[nodiscard]] bool run(const Batch& batch, TraceLevel trace, const std::function<void()>& host_work = [] {});

  /// Between steps, and no later than next_check(): checks a little of the device, if that is due. Returns false if it
  /// has failed, with the evidence in the recorder.
  [[nodiscard]] bool check_device();
  Deadline next_check() const { return checks_device_ ? Deadline(scrubber_->next_turn()) : std::nullopt; }

  /// After a run() that was traced.
  StepTraced take_trace() { return std::move(trace_); }

  /// On the leader, after run(): the live rows, on the device.
  MatrixView logits(const Batch& batch) const { return decoder_->logits(batch); }

  /// On the leader: the ranks whose numeric fingerprint differs from its own.
  const std::vector<int>& unlike_ranks() const { return unlike_ranks_; }

  const CacheShape& cache_shape() const { return cache_shape_; }

  Backend& backend() { return *backend_; }

  /// Null except on the leader of a plan that has a drafter.
  DraftRunner* draft_runner() { return draft_runner_.get(); }

  /// Null in a job of one rank.
  RankLinks* links() { return links_.get(); }

 private:
  void plant_decay();

  Recorder& recorder_;
  int rank_;
  int stages_;
  bool has_draft_layer_;
  CacheShape cache_shape_;
  std::unique_ptr<DraftRunner> draft_runner_;  ///< It goes last: a GPU frees nothing while `backend_` awaits a peer.
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Decoder> decoder_;
  std::unique_ptr<Scrubber> scrubber_;
  bool checks_device_;
  std::unique_ptr<RankLinks> links_;
  int64_t steps_ = 0;

  /// For the drill `decay`.
  struct WeakByte {
    int64_t step = 0;
    std::byte* place = nullptr;
  };
  std::optional<WeakByte> weak_byte_;

  std::vector<int> unlike_ranks_;
  StepTraced trace_;
};

}  // namespace lockstep
