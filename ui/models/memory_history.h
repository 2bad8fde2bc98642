#pragma once

#include <QList>
#include <QPointF>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

namespace lockstep::ui {

struct RankRow;

/// The last minute of each rank's memory.
class MemoryHistory {
 public:
  static constexpr int kSpanSeconds = 60;

  /// Measurements in a row: seconds before the latest sample (0 or less), and bytes. Where memory was unknown, one run
  /// ends and another starts later.
  struct Run {
    int rank = 0;
    QList<QPointF> points;
  };

  /// Returns false if the last sample is so recent that this one was left out.
  bool sample(double now_seconds, const std::vector<RankRow>& ranks);
  void clear() { samples_.clear(); }
  std::vector<Run> runs() const;

 private:
  struct Sample {
    double seconds = 0;
    std::vector<std::optional<int64_t>> bytes;  ///< By rank.
  };

  std::deque<Sample> samples_;
};

}  // namespace lockstep::ui
