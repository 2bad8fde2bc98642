#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engine/diagnosis/verdicts/diagnose.h"
#include "engine/diagnosis/verdicts/limits.h"

namespace lockstep {

/// How a rank stands to a collective.
enum class Stance : uint8_t {
  Nowhere,  ///< It has run no step.
  Before,
  Inside,
  After,       ///< It was the last of the rank's step.
  BeforeStep,  ///< The collective opens a step that the rank has not started.
};

struct Place {
  Stance stance = Stance::Nowhere;
  Record record;

  bool pending() const { return stance == Stance::Before || stance == Stance::Inside; }
};

/// One rank's plan and latest report. A rank that has not reported counts as starting.
struct RankView {
  const RankPlan& plan;
  const RankObservation& observation;
  const RankStatus& status;
  Place place;  ///< By its own recorder.

  int rank() const { return plan.rank; }
  RankPhase phase() const { return status.recorder.phase; }
  bool on_gpu() const { return plan.device.kind == DeviceKind::Cuda; }
  bool launching() const { return phase() < RankPhase::Idle; }
  bool exited() const { return status.process == ProcessState::Exited; }
  bool has_skipped() const { return status.recorder.skipped.has_value(); }
};

/// The inputs of a diagnosis, which must outlive it, and the questions that several findings ask of them.
class JobView {
 public:
  JobView(const JobPlan& plan, const JobObservation& seen);

  const JobPlan& plan() const { return plan_; }
  const JobObservation& seen() const { return seen_; }
  const DiagnosisLimits& limits() const { return limits_; }
  const std::vector<RankView>& ranks() const { return ranks_; }
  const RankView& operator[](int rank) const { return ranks_.at(rank); }
  std::span<const RankView> stage_of(int rank) const;

  /// The ranks that pass the test, ascending.
  std::vector<int> where(const std::function<bool(const RankView&)>& test) const;
  bool any(const std::function<bool(const RankView&)>& test) const { return !where(test).empty(); }

  /// For how long no rank has moved; 0 while a report is overdue. Reports come from different moments, but once this
  /// exceeds their skew they all describe the same one.
  double quiet_seconds() const { return quiet_seconds_; }
  bool quiet() const { return quiet_seconds_ >= limits_.stall; }

  /// Where the rank is missed. One that is between steps has not announced the next, so others' records tell.
  Place missed_at(int rank) const;

  /// The least advanced of some ranks.
  const RankView& rearmost(std::span<const int> ranks) const;

 private:
  const JobPlan& plan_;
  const JobObservation& seen_;
  DiagnosisLimits limits_;
  std::vector<RankView> ranks_;
  double quiet_seconds_ = 0;
};

}  // namespace lockstep
