#include "engine/diagnosis/verdicts/job_view.h"

#include <algorithm>
#include <limits>

namespace lockstep {
namespace {

const RankStatus& status_of(const RankObservation& observation) {
  static const RankStatus unreported;
  return observation.status ? *observation.status : unreported;
}

Place place_of(const RecorderSnapshot& recorder) {
  if (recorder.records.empty()) return {};
  const Record& last = recorder.records.back();
  if (last.entered_ns == 0) return {Stance::Before, last};
  return {last.left_ns == 0 ? Stance::Inside : Stance::After, last};
}

}  // namespace

JobView::JobView(const JobPlan& plan, const JobObservation& seen)
    : plan_(plan), seen_(seen), limits_(seen.stall_seconds), quiet_seconds_(std::numeric_limits<double>::infinity()) {
  ranks_.reserve(seen.ranks.size());
  for (const RankObservation& observation : seen.ranks) {
    const RankStatus& status = status_of(observation);
    ranks_.push_back({plan.ranks.at(ranks_.size()), observation, status, place_of(status.recorder)});
    const bool overdue = observation.silence_seconds > limits_.fresh();
    quiet_seconds_ = std::min(quiet_seconds_, overdue ? 0 : status.unmoved_seconds);
  }
}

std::span<const RankView> JobView::stage_of(int rank) const {
  const Range members = plan_.stages.at(ranks_.at(rank).plan.stage).ranks;
  return std::span(ranks_).subspan(members.begin, members.size());
}

std::vector<int> JobView::where(const std::function<bool(const RankView&)>& test) const {
  std::vector<int> found;
  for (const RankView& rank : ranks_) {
    if (test(rank)) found.push_back(rank.rank());
  }
  return found;
}

Place JobView::missed_at(int rank) const {
  const RankView& missed = ranks_.at(rank);
  if (missed.place.pending() || missed.launching()) return missed.place;

  const int stage = missed.plan.stage;
  const Site entrance = stage == 0 ? Site{SiteKind::Embedding} : Site{SiteKind::StageInput, stage};
  const int64_t next_step = missed.place.stance == Stance::After ? missed.place.record.step + 1 : 0;
  for (const RankView& other : ranks_) {
    for (Record record : other.status.recorder.records) {
      if (record.step != next_step || record.site != entrance) continue;
      if (record.kind == CollectiveKind::Send) record.kind = CollectiveKind::Receive;
      return {Stance::Before, record};
    }
  }

  // Nobody has come that far. If the leader has the logits, the job's next collective opens the next step.
  const Place& leader = ranks_.at(plan_.leader()).place;
  if (leader.stance == Stance::Nowhere && next_step == 0) return {Stance::BeforeStep, {}};
  if (leader.stance != Stance::After || leader.record.step + 1 != next_step) return missed.place;
  return {Stance::BeforeStep, {.collective = leader.record.collective + 1, .step = next_step}};
}

const RankView& JobView::rearmost(std::span<const int> ranks) const {
  return ranks_.at(*std::ranges::min_element(ranks, {}, [&](int rank) {
    const Place& place = ranks_.at(rank).place;
    return std::pair(place.record.collective, place.stance);
  }));
}

}  // namespace lockstep
