#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "engine/cluster/agent/inspection/inspection.h"
#include "engine/cluster/agent/inspection/thread_watch.h"
#include "engine/diagnosis/recorder/rank_status.h"

namespace lockstep {

/// Finds out what a rank does while it does not move, in time for a verdict. A rank that moves or idles costs nothing.
class Stillness {
 public:
  Stillness(std::string model_folder, bool on_gpu) : model_folder_(std::move(model_folder)), on_gpu_(on_gpu) {}

  /// Sets `asleep_seconds`, `stack` and `awaited_file`, from the rest of a fresh status.
  void update(RankStatus& status);

  /// The rank may look stopped only because it is being inspected.
  bool inspects() const { return inspection_.has_value(); }

 private:
  using Clock = std::chrono::steady_clock;

  bool has_worked(const RankStatus& status);
  bool is_due(const RankStatus& status) const;
  void collect(RankStatus& status);

  std::string model_folder_;
  bool on_gpu_;
  ThreadWatch threads_;
  Clock::time_point last_look_ = Clock::now();
  Clock::time_point last_work_ = Clock::now();
  double cpu_seconds_ = 0;

  std::optional<Inspection> inspection_;
  bool outdated_ = false;  ///< The rank has moved since that began.
  Clock::time_point settled_;
  double inspected_asleep_ = 0;  ///< How long it had been so at the last inspection.
  double inspected_unmoved_ = 0;
};

}  // namespace lockstep
