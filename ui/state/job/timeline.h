#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "engine/diagnosis/recorder/recorder_layout.h"

namespace lockstep::ui {

struct JobState;

/// One collective of one rank, and the work before it, in seconds on the timeline. The rank computes from `begin`,
/// waits for its peers from `entered`, and communicates from `joined` until `end`.
struct Span {
  Record record;
  double begin = 0;
  double entered = 0;
  double joined = 0;
  double end = 0;
};

/// The collectives that the ranks have reported lately, on one time axis. Clocks differ, so lanes are aligned at the
/// collectives that they share. A report holds only a rank's latest records, so a fast job has gaps. A copy is a pause.
class Timeline {
 public:
  /// Takes the job's latest statuses.
  void record(const JobState& job);

  int lanes() const { return static_cast<int>(lanes_.size()); }

  /// Those that overlap the interval, in order.
  std::vector<Span> spans(int rank, double from, double to) const;
  std::vector<Span> last_spans(int rank, size_t count) const;

  /// How often a rank passed more collectives between two reports than a report holds.
  int64_t gaps() const { return gaps_; }

 private:
  struct Mark {
    Record record;
    uint64_t begin_ns = 0;     ///< When the rank left the collective before, in the same step; else 0.
    uint64_t quickest_ns = 0;  ///< The least time that any rank was seen to spend in this collective.
  };

  struct Lane {
    std::deque<Mark> marks;               ///< Left, in order.
    std::optional<Mark> open;             ///< Where the rank stands, while it is in a step.
    int reference = -1;                   ///< The rank that it is aligned with, which is an earlier one.
    std::optional<double> rough_offset;   ///< From its clock to the timeline's, by when its reports arrived.
    std::optional<double> shared_offset;  ///< From its clock to its reference's, by their collectives.
    double open_seconds = 0;              ///< Since its last mark, at its last report.
  };

  struct Quickest {
    int64_t collective = -1;
    uint64_t nanoseconds = 0;
  };

  void append(Lane& lane, const std::vector<Record>& records, size_t capacity);
  void align(Lane& lane) const;
  double offset(int rank) const;
  uint64_t quickest(const Mark& mark) const;
  Span to_span(const Lane& lane, const Mark& mark, double offset) const;

  std::vector<Lane> lanes_;
  std::vector<Quickest> quickest_;  ///< By collective, modulo its size.
  int64_t gaps_ = 0;
};

}  // namespace lockstep::ui
