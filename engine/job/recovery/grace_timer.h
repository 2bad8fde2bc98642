#pragma once

#include <chrono>
#include <optional>

#include "engine/job/attempt/attempt.h"

namespace lockstep {

/// Tells when a stall has outlasted its grace. It reads no clock.
class GraceTimer {
 public:
  explicit GraceTimer(const JobOptions& options)
      : stall_seconds_(options.faults.stall_grace_seconds), outage_seconds_(options.reconnect_seconds) {}

  /// Takes the job's latest diagnosis, and returns its grace if it is a stall. The time begins anew unless the stall
  /// before has only been reworded.
  std::optional<Grace> note(const Diagnosis& diagnosis);
  void cancel() { grace_.reset(); }

  /// More than a second counts as one. This process was then suspended, and has yet to hear what became of the job.
  void advance(std::chrono::duration<double> elapsed);

  bool has_run_out() const { return grace_ && lasted_seconds_ >= grace_->seconds; }

 private:
  double stall_seconds_;
  double outage_seconds_;
  std::optional<Grace> grace_;
  VerdictKind kind_{};
  int graces_ = 0;
  double lasted_seconds_ = 0;
};

}  // namespace lockstep
