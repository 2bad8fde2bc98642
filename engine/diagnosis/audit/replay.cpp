#include "engine/diagnosis/audit/replay.h"

#include <algorithm>
#include <span>
#include <utility>

#include "engine/base/overloaded.h"

namespace lockstep {
namespace {

constexpr std::chrono::milliseconds kTimeout{50};
constexpr size_t kMostSurroundings = 4096;

/// Follows a replay's events, and knows when it has all that is wanted.
class Follower {
 public:
  Follower(std::span<const Request> requests, Tracing tracing, const AuditClient& client)
      : client_(client), last_step_(tracing.detailed_step) {
    for (const Request& request : requests) open_sequences_ += request.options.sequences;
  }

  bool ended() const { return ended_; }

  bool is_done() const {
    if (replay.cancelled || replay.verdict || replay.failure || is_incomparable(replay)) return true;
    if (reached_.empty()) return false;
    const int64_t slowest = std::ranges::min(reached_);
    // The leader's trace of a step comes before that step's tokens, and the others' at any time.
    return (last_step_ && slowest >= *last_step_) || (open_sequences_ == 0 && slowest == std::ranges::max(reached_));
  }

  void handle(Event event) {
    const auto show = [&](const auto& /*event*/) { client_.show(event); };
    const auto keep = [&](const auto& /*event*/) {
      if (replay.surroundings.size() < kMostSurroundings) replay.surroundings.push_back(event);
    };
    std::visit(
        Overloaded{[&](HostProgress& progress) { show(progress); }, [&](HostKeyQuestion& question) { show(question); },
                   [&](SecretQuestion& question) { show(question); }, [&](HostSurveyed& host) { keep(host); },
                   [&](LogLine& line) {
                     keep(line);
                     show(line);
                   },
                   [&](JobPlanned& job) {
                     replay.plan = job.plan;
                     reached_.assign(job.plan.ranks.size(), -1);
                     keep(job);
                     show(job);
                   },
                   [&](Telemetry& telemetry) {
                     if (!ready_) show(telemetry);
                   },
                   [&](auto& other) { note(other); }},
        event);
  }

  /// While the job stops, only its end is news.
  void handle_late(const Event& event) { ended_ = std::holds_alternative<JobEnded>(event); }

  Replay replay;

 private:
  void note(const auto& /*event*/) {}

  void note(const JobReady& job) {
    ready_ = true;
    replay.inexact = job.model.inexact;
  }

  void note(StepTraced& trace) {
    reached_.at(trace.rank) = trace.step;
    replay.traces.push_back(std::move(trace));
  }

  void note(const SequenceFinished& /*sequence*/) { --open_sequences_; }

  void note(const RequestFailed& failed) { replay.failure = failed.failure; }

  void note(const RequestVerdict& found) {
    replay.verdict = found.verdict;
    replay.incident = found.incident;
  }

  void note(const JobStatus& status) {
    if (status.given_up()) note(RequestVerdict{status.verdict.value(), status.incident});
  }

  void note(const JobEnded& end) {
    ended_ = true;
    replay.failure = end.failure.value_or(Failure{ErrorKind::Environment, "A replay ended early."});
  }

  const AuditClient& client_;
  std::optional<int64_t> last_step_;
  int64_t open_sequences_ = 0;
  std::vector<int64_t> reached_;  ///< The last step that each rank has traced.
  bool ready_ = false;
  bool ended_ = false;
};

}  // namespace

bool is_incomparable(const Replay& replay) {
  if (!replay.inexact || !replay.plan) return false;
  const std::vector<RankPlan>& ranks = replay.plan->ranks;
  return std::ranges::any_of(ranks, [&](const RankPlan& rank) { return rank.device.name != ranks[0].device.name; });
}

Replay run_replay(const JobOptions& options, std::vector<Request> requests, Tracing tracing,
                  const AuditClient& client) {
  for (Request& request : requests) request.tracing = tracing;
  Follower follower(requests, tracing, client);
  client.controller.send(LaunchJob{options});
  bool sent = false;
  while (!follower.is_done()) {
    std::optional<Event> event = client.events.pop(kTimeout);
    // Not before, or a launch that is refused at once would leave their failures for the next replay to find.
    if (event && std::holds_alternative<JobReady>(*event) && !std::exchange(sent, true)) {
      client.controller.send(RequestGroup{requests});
    }
    if (event) follower.handle(std::move(*event));
    follower.replay.cancelled = client.cancelled();
  }
  if (!follower.ended()) client.controller.send(StopJob{});
  while (!follower.ended()) {
    if (const std::optional<Event> event = client.events.pop(kTimeout)) follower.handle_late(*event);
    follower.replay.cancelled = client.cancelled() || follower.replay.cancelled;
  }
  return std::move(follower.replay);
}

}  // namespace lockstep
