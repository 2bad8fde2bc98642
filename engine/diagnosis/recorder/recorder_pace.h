#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/diagnosis/recorder/recorder.h"

namespace lockstep {

/// Works out a rank's Pace from its marks. It lives in the rank, since the agent sees only a few steps of each second.
class PaceKeeper {
 public:
  /// Times are by the host's clock.
  void begin_step(uint64_t now_ns) {
    begun_ns_ = now_ns;
    excused_ = false;
  }

  /// The step has done first-time work, so its delays tell nothing.
  void excuse_step() { excused_ = true; }

  /// The marks are by the host's clock too.
  void note_host_marks() { host_marks_ = true; }

  /// `records` are those of the step, all marked.
  const Pace& end_step(std::span<const Record> records, uint64_t now_ns) {
    measure(records, now_ns);
    if (!excused_) follow_delays(records);
    if ((records.front().step + 1) % Pace::kWindowSteps == 0) {
      pace_.window_end = records.front().step + 1;
      pace_.working_seconds = lower_median(window_);
      window_.clear();
    }
    return pace_;
  }

 private:
  /// Above what a crowded machine adds at one place step after step.
  static constexpr double kLateSeconds = 0.2;
  static constexpr int64_t kLateSteps = 3;

  static double seconds_between(uint64_t from_ns, uint64_t to_ns) {
    return to_ns > from_ns ? static_cast<double>(to_ns - from_ns) * 1e-9 : 0;
  }

  static double lower_median(std::vector<double>& values) {
    const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
    std::ranges::nth_element(values, middle);
    return *middle;
  }

  void measure(std::span<const Record> records, uint64_t now_ns) {
    // A device's clock cannot be set against the host's, so what the marks do not span counts as the way to the first.
    const double marked = seconds_between(records.front().entered_ns, records.back().left_ns);
    gaps_.assign(1, host_marks_ ? seconds_between(begun_ns_, records.front().entered_ns)
                                : std::max(0.0, seconds_between(begun_ns_, now_ns) - marked));
    double working = 0;
    for (size_t index = 1; index < records.size(); ++index) {
      working += gaps_.emplace_back(seconds_between(records[index - 1].left_ns, records[index].entered_ns));
    }
    pace_.waiting_seconds = marked - working;
    window_.push_back(gaps_.front() + working);
  }

  /// What the work before a collective may take, going by the rest of the same step.
  double explicable_seconds(std::span<const Record> records, size_t index) const {
    const Site site = records[index].site;
    std::vector<double> alike;
    for (size_t other = 0; other < records.size(); ++other) {
      if (other != index && records[other].site.kind == site.kind && site.in_layer()) alike.push_back(gaps_[other]);
    }
    if (!alike.empty()) return 2 * lower_median(alike);
    // The head, or a part of a stage's only layer, may outweigh all the rest. Other sites follow little work.
    std::vector<double> all = gaps_;
    const bool may_be_heavy = site.in_layer() || site.kind == SiteKind::Logits;
    return 2 * lower_median(all) * (may_be_heavy ? static_cast<double>(all.size()) : 1);
  }

  void follow_delays(std::span<const Record> records) {
    streaks_.resize(records.size());
    pace_.lingering.reset();
    for (size_t index = 0; index < records.size(); ++index) {
      Lingering& streak = streaks_[index];
      const double gap = gaps_[index];
      if (gap < kLateSeconds || gap < explicable_seconds(records, index)) {
        streak.steps = 0;
        continue;
      }
      if (streak.steps == 0) streak = {records[index], 0, gap};
      streak.seconds = std::min(streak.seconds, gap);
      if (++streak.steps >= (pace_.lingering ? pace_.lingering->steps + 1 : kLateSteps)) pace_.lingering = streak;
    }
  }

  uint64_t begun_ns_ = 0;
  bool excused_ = false;
  bool host_marks_ = false;
  std::vector<double> gaps_;        ///< Before each collective of the step.
  std::vector<Lingering> streaks_;  ///< Likewise.
  std::vector<double> window_;      ///< The working time of each step.
  Pace pace_;
};

}  // namespace lockstep
