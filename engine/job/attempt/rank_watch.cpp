#include "engine/job/attempt/rank_watch.h"

#include <algorithm>
#include <limits>

#include "engine/job/clocks.h"
#include "engine/job/launch/host_checks.h"

namespace lockstep {
namespace {

constexpr std::chrono::seconds kReportTimeout{10};

/// So that a rank near the limit does not make its warning flicker.
constexpr std::chrono::seconds kWarningLinger{5};

/// For how long no rank is known to have moved.
double still_seconds(const JobObservation& seen) {
  double least = std::numeric_limits<double>::infinity();
  for (const RankObservation& rank : seen.ranks) {
    least = std::min(least, rank.silence_seconds + (rank.status ? rank.status->unmoved_seconds : 0));
  }
  return least;
}

}  // namespace

RankWatch::RankWatch(JobPlan plan, bool spans_hosts, const FaultOptions& options, AttemptSink sink)
    : plan_(std::move(plan)),
      sink_(std::move(sink)),
      seen_{.ranks = std::vector<RankObservation>(plan_.ranks.size()), .stall_seconds = options.stall_seconds},
      outage_(spans_hosts) {}

void RankWatch::observe(RankStatus status) {
  require_rank_of(plan_, status);
  RankObservation& rank = seen_.ranks[status.rank];
  rank.status = std::move(status);
  fresh_ = true;
}

void RankWatch::observe_link(Range ranks, std::chrono::duration<double> silence, bool closed, bool is_local) {
  for (int rank = ranks.begin; rank < ranks.end; ++rank) {
    seen_.ranks[rank].silence_seconds = silence.count();
    seen_.ranks[rank].link_closed = closed;
    seen_.ranks[rank].is_local = is_local;
  }
}

void RankWatch::observe_quit(Range ranks, const AgentQuit& quit) {
  if (verdict_ && is_permanent(*verdict_)) return;
  for (int rank = ranks.begin; rank < ranks.end; ++rank) seen_.ranks[rank].agent_quit = quit;
}

void RankWatch::observe_probe(std::vector<std::string> broken_links) {
  if (!needs_probe()) return;
  if (broken_links.empty()) outage_.note_links_work(steady_seconds());
  seen_.broken_links = std::move(broken_links);
}

void RankWatch::explain(RequestFailed failure) {
  unexplained_.push_back({std::move(failure), Clock::now() + kReportTimeout});
}

void RankWatch::review() {
  if (std::exchange(fresh_, false)) publish_telemetry();
  release_nonfinite(Clock::now());
  seen_.has_work = has_work_ && unexplained_.empty();
  std::optional<Verdict> latest = diagnose(plan_, seen_);
  std::optional<Verdict> warning;
  if (latest && !halts(*latest)) warning.swap(latest);
  outage_.note(latest, still_seconds(seen_), steady_seconds());
  if (!needs_probe()) seen_.broken_links.clear();
  update_verdict(std::move(latest));
  if (!verdict_) update_warning(std::move(warning));
}

void RankWatch::publish_telemetry() {
  Telemetry telemetry;
  for (const RankObservation& rank : seen_.ranks) {
    if (rank.status) telemetry.ranks.push_back(*rank.status);
  }
  sink_(std::move(telemetry));
}

void RankWatch::update_verdict(std::optional<Verdict> latest) {
  const bool unchanged = latest && verdict_ ? latest->message == verdict_->message && is_outage() == outage_published_
                                            : !latest && !verdict_;
  const bool would_recant = verdict_ && is_permanent(*verdict_) && !(latest && is_permanent(*latest));
  if (unchanged || would_recant) return;
  verdict_ = std::move(latest);
  warning_.reset();
  outage_published_ = is_outage();
  sink_(verdict_ ? Diagnosis{verdict_, is_permanent(*verdict_), seen_, outage_published_, outage_.backoff_seconds()}
                 : Diagnosis{});
}

void RankWatch::update_warning(std::optional<Verdict> latest) {
  if (latest) {
    warning_seen_ = Clock::now();
    if (warning_ && warning_->ranks == latest->ranks) return;
    warning_ = std::move(latest);
    sink_(Diagnosis{.verdict = warning_, .basis = seen_});
  } else if (warning_ && Clock::now() - warning_seen_ > kWarningLinger) {
    warning_.reset();
    sink_(Diagnosis{});
  }
}

// A rank that has lost its connection to a peer does not get it back with the network.
bool RankWatch::is_outage() const {
  return outage_.may_be_down() && std::ranges::none_of(seen_.ranks, [](const RankObservation& rank) {
           return rank.status && rank.status->recorder.phase == RankPhase::Halted;
         });
}

bool RankWatch::is_permanent(const Verdict& verdict) const {
  const VerdictMeaning& meaning = meaning_of(verdict.kind);
  const auto has_lost_agent = [](const RankObservation& rank) { return rank.link_closed || rank.agent_quit; };
  return meaning.effect == VerdictMeaning::Effect::Breaks ||
         (meaning.suspect == VerdictMeaning::Suspect::Host && std::ranges::any_of(seen_.ranks, has_lost_agent));
}

void RankWatch::release_nonfinite(Clock::time_point now) {
  for (; !unexplained_.empty(); unexplained_.pop_front()) {
    auto& [failed, deadline] = unexplained_.front();
    const std::optional<Verdict> origin = diagnose_nonfinite(plan_, seen_, failed.nonfinite_step.value_or(0));
    if (!origin && now < deadline) return;
    const Verdict verdict = origin.value_or(
        Verdict{.kind = VerdictKind::NonFinite, .step = failed.nonfinite_step, .message = failed.failure.message});
    failed.failure.message = verdict.message;
    sink_(Diagnosis{.verdict = verdict, .basis = seen_});
    sink_(std::move(failed));
  }
}

}  // namespace lockstep
