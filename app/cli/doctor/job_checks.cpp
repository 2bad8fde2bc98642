#include "app/cli/doctor/job_checks.h"

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "app/cli/terminal/terminal.h"
#include "engine/os/files.h"
#include "engine/os/folders.h"

namespace lockstep::cli {
namespace {

constexpr int kCheckTokens = 32;

/// Large enough for its speed to be the devices', and with a layer for each of them.
std::filesystem::path write_model(const CheckReport& report) {
  int devices = 0;
  for (const HostSurveyed& host : report.hosts) devices += static_cast<int>(host.inventory.devices.size());
  const int hidden = report.hosts.front().inventory.devices.front().kind == DeviceKind::Cuda ? 4096 : 1024;
  const int layers = std::max(8, devices);
  const Json config{{"model_type", "llama"},       {"dtype", "bfloat16"},
                    {"hidden_size", hidden},       {"intermediate_size", 3 * hidden},
                    {"num_hidden_layers", layers}, {"num_attention_heads", hidden / 128},
                    {"vocab_size", 8 * hidden},    {"max_position_embeddings", 1024}};
  const std::filesystem::path folder =
      user_folder(UserFolder::Cache) / "lockstep-models" / fmt::format("doctor-{}x{}", hidden, layers);
  make_writable_folder(folder, "a model to check with");
  write_file_atomically(folder / "config.json", dump_json(config));
  return folder;
}

struct CheckRun {
  JobPlan plan;
  SequenceFinished answer;
  std::optional<Verdict> verdict;  ///< The first that halted the job.
  bool is_exact = true;
};

/// The answer is the last of `repeats`.
CheckRun run_check_job(const SessionOptions& options, int repeats = 1) {
  JobSession session(options);
  CheckRun run{session.await<JobPlanned>().plan};
  run.is_exact = !session.await<JobReady>().model.inexact;
  for (RequestId id = 1; id <= repeats; ++id) {
    session.send(Request{
        id,
        std::vector<TokenId>{1, 5, 9},
        {.max_new_tokens = std::min(kCheckTokens, run.plan.context - 3), .temperature = 0, .ignore_eos = true}});
    for (run.answer = {}; run.answer.request != id;) {
      Event event = session.next();
      if (auto* answer = std::get_if<SequenceFinished>(&event)) run.answer = std::move(*answer);
      if (const auto* failed = std::get_if<RequestFailed>(&event)) session.raise(*failed);
      const auto* status = std::get_if<JobStatus>(&event);
      if (status != nullptr && status->halted() && !run.verdict) run.verdict = status->verdict;
    }
  }
  return run;
}

/// As --split takes it.
std::string describe_split(const JobPlan& plan) {
  std::vector<std::string> stages;
  for (const StagePlan& stage : plan.stages)
    stages.push_back(fmt::format("{}:{}", stage.ranks.size(), stage.layers.size()));
  return fmt::format("{}", fmt::join(stages, ","));
}

std::vector<JobOptions> other_splits(JobOptions job, const JobPlan& plan) {
  const int ranks = static_cast<int>(plan.ranks.size());
  job.plan.stages.reset();
  job.plan.split.clear();
  job.plan.shard_ratios.clear();
  job.plan.type = plan.type;
  std::vector<JobOptions> others;
  if (ranks == 1 && !job.hostfile) {
    others.emplace_back(job).ranks = 2;
    others.back().plan.stages = 2;
  }
  if (ranks == 1) return others;
  JobOptions& alone = others.emplace_back(job);
  alone.hosts.resize(1);
  alone.hosts.front().slots = {alone.hosts.front().slots ? alone.hosts.front().slots->front() : 0};
  alone.ranks.reset();
  others.emplace_back(job).rotation = {1, 1};
  if (std::ssize(plan.stages) < ranks) others.emplace_back(job).plan.stages = ranks;
  return others;
}

class JobChecks {
 public:
  JobChecks(SessionOptions options, CheckReport& report) : options_(std::move(options)), report_(report) {}

  void run() {
    if (!check("speed", [&](HostCheck& check) { check_speed(check); })) return;
    check("splits", [&](HostCheck& check) { check_splits(check); });
    check("recovery", [&](HostCheck& check) { check_recovery(check); });
  }

 private:
  /// Returns whether its jobs ran.
  bool check(const std::string& name, const std::function<void(HostCheck&)>& body) {
    HostCheck& check = report_.checks.emplace_back(HostCheck{options_.job.hosts.front().name, name});
    try {
      body(check);
      return true;
    } catch (const JobFault& fault) {
      check = {check.host, name, CheckOutcome::Failed, fault.verdict.message, fault.verdict.advice};
    } catch (const Error& error) {
      check = {check.host, name, CheckOutcome::Failed, error.what(),
               "Run it again with --verbose for the ranks' logs."};
    }
    return false;
  }

  void check_speed(HostCheck& check) {
    constexpr double kLeastShare = 0.7;
    own_ = run_check_job(options_, /*repeats=*/2);
    report_.plan = own_.plan;
    const double speed = static_cast<double>(own_.answer.tokens.size() - 1) / own_.answer.decode_seconds;
    const double share = speed / own_.plan.estimated_tokens_per_second;
    check.detail = fmt::format("One sequence got {:.1f} tokens a second, which is {:.0f}% of the plan's {:.1f}.", speed,
                               100 * share, own_.plan.estimated_tokens_per_second);
    if (share >= kLeastShare) return;
    check.outcome = CheckOutcome::Warning;
    check.remedy = "Look for other work on the hosts and the network, and for throttling.";
  }

  void check_splits(HostCheck& check) {
    std::vector<std::string> alike{describe_split(own_.plan)};
    SessionOptions other = options_;
    for (JobOptions& job : other_splits(options_.job, own_.plan)) {
      other.job = std::move(job);
      CheckRun run;
      try {
        run = run_check_job(other);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::BadInput) throw;
        continue;  // The model does not allow it.
      }
      const std::string split = describe_split(run.plan) + (other.job.rotation.hosts > 0 ? " in another order" : "");
      if (run.answer.logits_digest == own_.answer.logits_digest) {
        alike.push_back(split);
        continue;
      }
      check.outcome = own_.is_exact ? CheckOutcome::Failed : CheckOutcome::Warning;
      check.detail = fmt::format("The split {} gave other bits than {}.", split, alike.front());
      check.remedy = own_.is_exact ? "'lockstep audit' names the device that is wrong."
                                   : "These devices round differently. For the same bits, use those of one kind.";
      return;
    }
    check.detail = fmt::format("{} split{} gave the digest {:016x}: {}.", alike.size(), alike.size() == 1 ? "" : "s",
                               own_.answer.logits_digest, fmt::join(alike, "; "));
    if (alike.size() > 1) return;
    check.outcome = CheckOutcome::Warning;
    check.remedy = "There was no other to compare it with. Give more slots, or leave --model out.";
  }

  void check_recovery(HostCheck& check) {
    const int rank = own_.plan.ranks.back().rank;
    terminal().note(fmt::format("Stalling rank {} on purpose.", rank));
    SessionOptions drilled = options_;
    drilled.job.drill = Drill{rank, 2, Site::end_of_layer(own_.plan.layers() - 1), DrillFault::Stall};
    drilled.job.faults.recover = true;
    drilled.job.faults.stall_grace_seconds = 0;
    const CheckRun run = run_check_job(drilled);
    const bool is_named = run.verdict && run.verdict->ranks == std::vector{rank};
    const bool is_same = run.answer.logits_digest == own_.answer.logits_digest;
    check.detail = fmt::format("A stall of rank {} was {}named, and the restarted job gave {} digest.", rank,
                               is_named ? "" : "not ", is_same ? "the same" : "another");
    if (is_named && is_same) return;
    check.outcome = CheckOutcome::Failed;
    check.remedy = "Report this, with the incident file.";
  }

  SessionOptions options_;
  CheckReport& report_;
  CheckRun own_;
};

}  // namespace

void check_jobs(SessionOptions options, CheckReport& report) {
  JobOptions& job = options.job;
  if (report.failures() > 0) {
    report.checks.push_back(
        {job.hosts.front().name, "jobs", CheckOutcome::Warning, "None was tried.", "Fix the failed checks first."});
    return;
  }
  if (job.model.empty() && !std::ranges::all_of(job.hosts, [](const Host& host) { return host.model.has_value(); })) {
    job.model = write_model(report);
    job.random_weights = true;
    for (Host& host : job.hosts) host.model.reset();
  }
  job.drill.reset();
  job.faults.recover = false;
  job.variable_notes.clear();
  JobChecks(std::move(options), report).run();
}

}  // namespace lockstep::cli
