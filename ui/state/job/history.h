#pragma once

#include <QList>
#include <QObject>
#include <QPointF>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "ui/state/job/memory_use.h"

namespace lockstep::ui {

class Job;

/// The job's last minutes, sampled once a second.
class History : public QObject {
  Q_OBJECT

 public:
  static constexpr int kSpanSeconds = 300;

  struct RankSample {
    std::optional<MemoryUse> use;
    std::optional<int64_t> used_bytes;
    std::optional<int> busy_percent;

    bool operator==(const RankSample&) const = default;
  };

  struct Sample {
    double seconds = 0;
    double tokens_per_second = 0;
    int waiting = 0;
    int running = 0;
    std::vector<RankSample> ranks;

    /// All unknown for a rank that the job did not have then.
    RankSample of(int rank) const { return rank < std::ssize(ranks) ? ranks[rank] : RankSample{}; }
  };

  using Measure = std::function<std::optional<double>(const Sample&)>;

  /// Measurements in a row, by seconds before the latest sample (0 or less).
  using Run = QList<QPointF>;

  explicit History(Job& job);

  const std::deque<Sample>& samples() const { return samples_; }

  /// Where the measure is unknown, one run ends and another starts later. Points inside a level stretch are left out.
  std::vector<Run> runs(const Measure& measure) const;

 Q_SIGNALS:
  /// Less often while nothing changes.
  void changed();

 private:
  void sample();

  Job& job_;
  std::deque<Sample> samples_;
  int quiet_samples_ = 0;
};

}  // namespace lockstep::ui
