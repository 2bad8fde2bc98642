#include "engine/diagnosis/audit/audit.h"

#include <algorithm>
#include <random>

#include "engine/diagnosis/audit/comparison.h"
#include "engine/diagnosis/audit/findings.h"
#include "engine/diagnosis/audit/replay.h"
#include "engine/diagnosis/audit/splits.h"
#include "engine/job/launch/placement.h"
#include "engine/job/recovery/incident_keeper.h"

namespace lockstep {
namespace {

class Audit {
 public:
  Audit(JobOptions options, std::vector<Request> requests, const AuditClient& client)
      : options_(std::move(options)), requests_(std::move(requests)), client_(client), incidents_(options_) {}

  AuditReport run() {
    if (!try_own_split()) return std::move(report_);
    const Splits splits = choose_splits(plan_, ranks_of_hosts(job_hosts(options_), plan_));
    const Split* surveyed = nullptr;
    for (const Split& split : splits.survey) {
      if (surveyed == nullptr && is_open() && try_split(split)) surveyed = &split;
    }
    for (const Split& split : splits.inquiry) {
      if (dispute_ && is_open()) try_split(split);
    }
    if (over_) return std::move(report_);

    if (dispute_) {
      conclude_dispute(*dispute_);
    } else if (surveyed == nullptr) {
      throw bad_input(
          "The job fits its devices in no other order, so there is nothing to compare it with. Lower "
          "--context or --kv-tokens for the audit.");
    } else {
      report_.summary = describe_agreement(plan_, traces_.front().steps.size(), !surveyed->stages.empty());
    }
    return std::move(report_);
  }

 private:
  bool is_open() const { return !over_ && (!dispute_ || dispute_->convicted.empty()); }

  Replay launch(const JobOptions& options, std::string_view description) {
    client_.announce(
        report_.replays.emplace_back(fmt::format("Replay {}: {}.", report_.replays.size() + 1, description)));
    return run_replay(options, requests_, {dispute_ ? std::optional(dispute_->step) : std::nullopt}, client_);
  }

  bool try_own_split() {
    Replay replay = launch(options_, "the job's own split");
    for (const Event& event : replay.surroundings) incidents_.note(event);
    plan_ = replay.plan.value_or(JobPlan{});
    std::vector<int> order;
    order.reserve(plan_.ranks.size());
    for (const RankPlan& rank : plan_.ranks) order.push_back(rank.rank);
    take(std::move(replay), order);
    return !over_;
  }

  /// Returns false if the split cannot be had.
  bool try_split(const Split& split) {
    Replay replay = launch(options_for(options_, plan_, split), split.description);
    const bool refused = replay.failure && replay.failure->kind == ErrorKind::BadInput;
    if (refused && !replay.cancelled) {
      report_.replays.back() += replay.plan ? " It does not fit." : " " + replay.failure->message;
      return false;
    }
    if (replay.plan) check_devices(*replay.plan, split.order);
    take(std::move(replay), split.order);
    return true;
  }

  void check_devices(const JobPlan& plan, std::span<const int> order) const {
    const auto is_same = [&](const RankPlan& rank, int number) {
      return rank.host == plan_.ranks[number].host && rank.device.uuid == plan_.ranks[number].device.uuid;
    };
    if (!std::ranges::equal(plan.ranks, order, is_same)) {
      throw environment_error("The job's hosts or devices have changed during the audit. Run it again.");
    }
  }

  void take(Replay replay, std::span<const int> order) {
    const int number = static_cast<int>(report_.replays.size());
    if (replay.cancelled) return end(AuditOutcome::Cancelled, "The audit was cancelled.");
    if (replay.verdict) {
      report_.verdict = renumbered(*replay.verdict, number, order);
      report_.incident = replay.incident;
      return end(AuditOutcome::Faulty, report_.verdict->message);
    }
    if (replay.failure) throw Error(*replay.failure);
    if (is_incomparable(replay)) return end(AuditOutcome::Incomparable, describe_unlike(plan_));

    ReplayTrace& trace = traces_.emplace_back(ReplayTrace{number, replay.plan.value_or(JobPlan{}).stages});
    for (StepTraced& step : replay.traces) {
      step.rank = order[step.rank];
      trace.steps[step.step].push_back(std::move(step));
    }
    std::erase_if(trace.steps, [&](const auto& step) { return step.second.size() < order.size(); });
    dispute_ = find_dispute(traces_, plan_.ranks);
  }

  void conclude_dispute(const Dispute& dispute) {
    const auto is_unlike = [&](int rank) {
      return !are_alike(plan_.ranks[rank].device, plan_.ranks[dispute.involved.front()].device);
    };
    if (dispute.convicted.empty() && std::ranges::any_of(dispute.involved, is_unlike)) {
      return end(AuditOutcome::Incomparable, describe_unlike(plan_));
    }
    std::vector<const Prompt*> prompts;
    prompts.reserve(requests_.size());
    for (const Request& request : requests_) prompts.push_back(&request.prompt);
    incidents_.note_requests(prompts);
    Diagnosis diagnosis{verdict_on(dispute, plan_, report_.replays), true};
    report_.incident = incidents_.record(diagnosis);
    report_.verdict = diagnosis.verdict;
    end(AuditOutcome::Faulty, diagnosis.verdict.value_or(Verdict{}).message);
  }

  void end(AuditOutcome outcome, std::string summary) {
    over_ = true;
    report_.outcome = outcome;
    report_.summary = std::move(summary);
  }

  const JobOptions options_;
  const std::vector<Request> requests_;
  const AuditClient& client_;
  IncidentKeeper incidents_;
  JobPlan plan_;  ///< Of the job's own split.
  std::vector<ReplayTrace> traces_;
  std::optional<Dispute> dispute_;
  AuditReport report_;
  bool over_ = false;
};

}  // namespace

AuditReport run_audit(JobOptions options, std::vector<Request> requests, const AuditClient& client) {
  if (requests.empty()) throw bad_input("An audit needs a prompt.");
  for (Request& request : requests) {
    validate(request.options);
    if (!request.options.seed) request.options.seed = std::random_device{}();
  }
  read_hosts(options);
  options.rotation = {};
  options.faults.recover = false;
  return Audit(std::move(options), std::move(requests), client).run();
}

}  // namespace lockstep
