#pragma once

#include <cstdint>
#include <optional>

#include "engine/api/plan.h"
#include "engine/diagnosis/recorder/recorder.h"

namespace lockstep {

/// How long things may take, in seconds.
struct DiagnosisLimits {
  /// `given` is the user's limit. It replaces those that depend on the work, and raises the others to itself.
  explicit DiagnosisLimits(std::optional<double> given = std::nullopt);

  bool adapts = true;    ///< To the size of a step.
  double stall = 1.5;    ///< For which no rank may move, before any is called stalled.
  double heartbeat = 4;  ///< Without one, for a process that is not stopped.
  double unreachable = 10;
  double checking = 5;    ///< For a turn of a GPU's check of itself.
  double transport = 10;  ///< For a collective that all have entered, besides the time that its size needs.
  double setup = 15;      ///< For a GPU's host, while it captures graphs, connects, or works between steps.
  double busy = 600;      ///< For a process that computes outside a step, or waits for a processor.
  double file = 30;       ///< Asleep on one file, while loading.
  double loading = 300;   ///< Without another byte loaded.
  double joining = 120;

  /// A host whose last word is older than this may have moved since.
  double fresh() const;
};

/// Far more than a GPU needs to fetch so many bytes from its host.
double fetch_seconds(int64_t bytes);

/// The same for the offloaded layers that a rank may wait for at one site.
double layer_fetch_seconds(const RankPlan& rank);

/// Far more than the rank's device needs for the work before `next`, in a step of the size that its recorder shows. For
/// a CPU it is processor time.
double work_seconds(const JobPlan& plan, const RankPlan& rank, const RecorderSnapshot& recorder, Site next);

}  // namespace lockstep
