#pragma once

#include <optional>

#include "engine/diagnosis/verdicts/verdict.h"

namespace lockstep {

/// Follows the network of a job through its verdicts. TCP doubles its wait after each loss, so ranks may stand still
/// after an outage for as long again as it lasted, though the links work.
class OutageWatch {
 public:
  /// With one host there is no link to probe.
  explicit OutageWatch(bool spans_hosts) : spans_hosts_(spans_hosts) {}

  /// Call it regularly, with the standing verdict and the time for which no rank has moved.
  void note(const std::optional<Verdict>& verdict, double still_seconds, double now_seconds);

  /// A probe has found that all hosts reach each other.
  void note_links_work(double now_seconds);

  /// The verdict suspects a link, and the links are not known to work.
  bool needs_probe() const { return suspect_ == VerdictMeaning::Suspect::Link && spans_hosts_ && !backoff_seconds_; }
  bool may_be_down() const { return suspect_ == VerdictMeaning::Suspect::Host || needs_probe(); }

  /// From the moment that the links were found to work: how long ranks may yet take to send again.
  double backoff_seconds() const { return backoff_seconds_.value_or(0); }

 private:
  bool spans_hosts_;
  std::optional<VerdictMeaning::Suspect> suspect_;
  std::optional<double> backoff_seconds_;
  double last_retry_seconds_ = 0;  ///< It outlasts the verdict, since one pair of ranks may get going before another.
};

}  // namespace lockstep
