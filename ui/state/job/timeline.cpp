#include "ui/state/job/timeline.h"

#include <algorithm>

#include "ui/state/job/job_state.h"

namespace lockstep::ui {
namespace {

constexpr size_t kMostMarks = size_t{1} << 16;  // Of all lanes together.
constexpr size_t kLeastMarksOfLane = 128;
constexpr size_t kQuickestEntries = 8192;
constexpr size_t kAligningMarks = 5;

double seconds(uint64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

/// The first rank of its stage, or for that rank the first of the stage before, which sends to it.
int reference_of(const JobPlan& plan, const RankPlan& rank) {
  const int first = plan.stages.at(rank.stage).ranks.begin;
  if (rank.rank != first) return first;
  return rank.stage == 0 ? -1 : plan.stages[rank.stage - 1].ranks.begin;
}

}  // namespace

void Timeline::record(const JobState& job) {
  if (!job.plan || job.ranks.empty()) return;
  lanes_.resize(job.ranks.size());
  quickest_.resize(kQuickestEntries);
  for (const RankState& rank : job.ranks) {
    if (!rank.status) continue;
    for (const Record& seen : rank.status->recorder.records) {
      if (seen.entered_ns == 0 || seen.left_ns < seen.entered_ns) continue;
      Quickest& entry = quickest_[static_cast<size_t>(seen.collective) % kQuickestEntries];
      const uint64_t inside = seen.left_ns - seen.entered_ns;
      if (entry.collective != seen.collective || inside < entry.nanoseconds) entry = {seen.collective, inside};
    }
  }
  for (const RankState& rank : job.ranks) {
    if (!rank.status || rank.position() == nullptr) continue;
    Lane& lane = lanes_.at(rank.plan.rank);
    const std::vector<Record>& records = rank.status->recorder.records;
    lane.reference = reference_of(*job.plan, rank.plan);
    lane.open_seconds = rank.status->unmoved_seconds;
    append(lane, records, std::max(kLeastMarksOfLane, kMostMarks / lanes_.size()));
    if (rank.status->process == ProcessState::Exited) lane.open.reset();
    const uint64_t latest_ns =
        std::max(records.back().entered_ns, lane.marks.empty() ? 0 : lane.marks.back().record.left_ns);
    if (latest_ns == 0) continue;
    // A report can only arrive late, so the least difference is the truest.
    const double arrival = rank.heard_at_seconds - rank.status->unmoved_seconds - seconds(latest_ns);
    lane.rough_offset = std::min(arrival, lane.rough_offset.value_or(arrival));
    align(lane);
  }
}

void Timeline::append(Lane& lane, const std::vector<Record>& records, size_t capacity) {
  lane.open.reset();
  const int64_t known = lane.marks.empty() ? -1 : lane.marks.back().record.collective;
  const bool has_gap = known >= 0 && records.front().collective > known + 1;
  if (has_gap) ++gaps_;
  const Record* before = has_gap || lane.marks.empty() ? nullptr : &lane.marks.back().record;
  for (const Record& seen : records) {
    if (seen.collective <= known) continue;
    Mark mark{seen, before != nullptr && before->step == seen.step ? before->left_ns : 0};
    before = &seen;
    if (seen.entered_ns != 0 && seen.left_ns >= seen.entered_ns) {
      mark.quickest_ns = seen.left_ns - seen.entered_ns;
      mark.quickest_ns = quickest(mark);
      lane.marks.push_back(mark);
    } else if (&seen == &records.back() && (mark.begin_ns != 0 || seen.entered_ns != 0)) {
      lane.open = mark;
    }
  }
  while (lane.marks.size() > capacity) lane.marks.pop_front();
}

/// Ranks leave a collective at nearly the same moment. The median forgives one that was held up just then.
void Timeline::align(Lane& lane) const {
  if (lane.reference < 0) return;
  constexpr size_t kMostTried = 64;
  const std::deque<Mark>& theirs = lanes_[lane.reference].marks;
  std::vector<double> differences;
  auto other = theirs.rbegin();
  size_t tried = 0;
  for (auto own = lane.marks.rbegin();
       own != lane.marks.rend() && other != theirs.rend() && differences.size() < kAligningMarks && tried < kMostTried;
       ++own, ++tried) {
    while (other != theirs.rend() && other->record.collective > own->record.collective) ++other;
    if (other == theirs.rend() || other->record.collective != own->record.collective) continue;
    differences.push_back(static_cast<double>(static_cast<int64_t>(other->record.left_ns - own->record.left_ns)) / 1e9);
  }
  if (differences.empty()) return;
  std::ranges::sort(differences);
  lane.shared_offset = differences[differences.size() / 2];
}

double Timeline::offset(int rank) const {
  const Lane& lane = lanes_[rank];
  return lane.shared_offset ? *lane.shared_offset + offset(lane.reference) : lane.rough_offset.value_or(0);
}

uint64_t Timeline::quickest(const Mark& mark) const {
  const Quickest& entry = quickest_[static_cast<size_t>(mark.record.collective) % kQuickestEntries];
  return entry.collective == mark.record.collective ? std::min(entry.nanoseconds, mark.quickest_ns) : mark.quickest_ns;
}

/// The last rank to arrive waits for nobody, so the quickest passage is the communication, and the rest is waiting.
Span Timeline::to_span(const Lane& lane, const Mark& mark, double lane_offset) const {
  const Record& seen = mark.record;
  Span span{seen};
  span.begin = seconds(mark.begin_ns != 0 ? mark.begin_ns : seen.entered_ns) + lane_offset;
  span.entered = seen.entered_ns != 0 ? seconds(seen.entered_ns) + lane_offset : span.begin + lane.open_seconds;
  if (seen.left_ns == 0) {
    span.joined = span.end = span.entered + (seen.entered_ns != 0 ? lane.open_seconds : 0);
    return span;
  }
  span.end = seconds(seen.left_ns) + lane_offset;
  const uint64_t moving_ns = quickest(mark);
  const bool send_unseen = seen.kind == CollectiveKind::Receive && moving_ns == seen.left_ns - seen.entered_ns;
  span.joined = send_unseen ? span.end : span.end - seconds(moving_ns);
  return span;
}

std::vector<Span> Timeline::spans(int rank, double from, double to) const {
  const Lane& lane = lanes_.at(rank);
  const double lane_offset = offset(rank);
  std::vector<Span> found;
  auto mark = std::ranges::partition_point(
      lane.marks, [&](const Mark& past) { return seconds(past.record.left_ns) + lane_offset < from; });
  for (; mark != lane.marks.end(); ++mark) {
    const Span span = to_span(lane, *mark, lane_offset);
    if (span.begin > to) return found;
    found.push_back(span);
  }
  if (lane.open) {
    if (const Span span = to_span(lane, *lane.open, lane_offset); span.begin <= to && span.end >= from) {
      found.push_back(span);
    }
  }
  return found;
}

std::vector<Span> Timeline::last_spans(int rank, size_t count) const {
  const Lane& lane = lanes_.at(rank);
  const double lane_offset = offset(rank);
  const size_t closed = std::min(lane.marks.size(), count - (lane.open && count > 0 ? 1 : 0));
  std::vector<Span> found;
  for (size_t index = lane.marks.size() - closed; index < lane.marks.size(); ++index) {
    found.push_back(to_span(lane, lane.marks[index], lane_offset));
  }
  if (lane.open && count > 0) found.push_back(to_span(lane, *lane.open, lane_offset));
  return found;
}

}  // namespace lockstep::ui
