#include "engine/controller/job_watch.h"

#include <algorithm>

namespace lockstep {
namespace {

constexpr std::chrono::seconds kReportPatience{10};

}  // namespace

JobWatch::JobWatch(JobPlan plan, FaultOptions options, RequestBook& requests, EventSink sink)
    : plan_(std::move(plan)),
      options_(std::move(options)),
      requests_(requests),
      sink_(std::move(sink)),
      ranks_(plan_.ranks.size()) {}

void JobWatch::observe(RankStatus status) {
  if (status.rank < 0 || status.rank >= std::ssize(ranks_)) {
    throw environment_error("An agent reports on rank {}, and the job has {}.", status.rank, ranks_.size());
  }
  RankObservation& rank = ranks_[status.rank];
  rank.status = std::move(status);
  fresh_ = true;
}

void JobWatch::observe_link(Range ranks, std::chrono::duration<double> silence, bool closed) {
  for (int rank = ranks.begin; rank < ranks.end; ++rank) {
    ranks_[rank].silence_seconds = silence.count();
    ranks_[rank].link_closed = closed;
  }
}

void JobWatch::explain(RequestFailed failure) {
  unexplained_.push_back({std::move(failure), Clock::now() + kReportPatience});
}

void JobWatch::review() {
  if (std::exchange(fresh_, false)) publish_telemetry();
  release_nonfinite(Clock::now());
  update_verdict(diagnose(plan_, ranks_, !requests_.empty() && unexplained_.empty()));
}

void JobWatch::publish_telemetry() {
  Telemetry telemetry;
  for (const RankObservation& rank : ranks_) {
    if (rank.status) telemetry.ranks.push_back(*rank.status);
  }
  sink_(std::move(telemetry));
}

void JobWatch::update_verdict(std::optional<Verdict> latest) {
  const bool unchanged = latest && verdict_ ? latest->message == verdict_->message : !latest && !verdict_;
  const bool would_recant = verdict_ && is_permanent(*verdict_) && !(latest && is_permanent(*latest));
  if (!unchanged && !would_recant) {
    verdict_ = std::move(latest);
    sink_(VerdictChanged{verdict_, verdict_ && is_permanent(*verdict_)});
  }
  if (verdict_ && is_permanent(*verdict_)) requests_.close(Failure{ErrorKind::Fault, verdict_->message});
}

bool JobWatch::is_permanent(const Verdict& verdict) const {
  if (verdict.kind == VerdictKind::Unreachable) return std::ranges::any_of(ranks_, &RankObservation::link_closed);
  return verdict.kind != VerdictKind::Stalled && verdict.kind != VerdictKind::Transport;
}

void JobWatch::release_nonfinite(Clock::time_point now) {
  for (; !unexplained_.empty(); unexplained_.pop_front()) {
    auto& [failed, deadline] = unexplained_.front();
    const std::optional<Verdict> origin = diagnose_nonfinite(plan_, ranks_, failed.nonfinite_step.value_or(0));
    if (!origin && now < deadline) return;
    const Verdict verdict = origin.value_or(
        Verdict{.kind = VerdictKind::NonFinite, .step = failed.nonfinite_step, .message = failed.failure.message});
    failed.failure.message = verdict.message;
    sink_(VerdictChanged{verdict});
    requests_.accept(failed);
  }
}

}  // namespace lockstep
