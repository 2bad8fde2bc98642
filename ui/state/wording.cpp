#include "ui/state/wording.h"

#include <algorithm>
#include <set>

#include <fmt/ranges.h>

#include "engine/base/units.h"
#include "ui/state/text.h"

namespace lockstep::ui {
namespace {

/// A healthy collective takes far less, so a rank that stays in one for longer is waiting for a peer.
constexpr double kWaitingSeconds = 0.25;

std::optional<double> fraction(int64_t done, int64_t total) {
  if (total <= 0) return std::nullopt;
  return std::clamp(static_cast<double>(done) / static_cast<double>(total), 0.0, 1.0);
}

Status busy(const char* word, const QString& detail = {}) { return {Icon::Busy, Tone::Accent, word, detail}; }

Status transfer(const char* word, int64_t done, int64_t total, const std::string& what = {}) {
  Status status = busy(word, to_qt(what));
  status.progress = fraction(done, total);
  if (status.progress) {
    status.detail = phrase("{} of {}{}{}", format_bytes(done), format_bytes(total), what.empty() ? "" : " · ", what);
  }
  return status;
}

bool includes(const std::vector<int>& ranks, int rank) { return std::ranges::find(ranks, rank) != ranks.end(); }

bool unreachable(const JobState& job, const std::string& host) {
  return job.end && std::ranges::find(job.end->unreachable_hosts, host) != job.end->unreachable_hosts.end();
}

Status end_status(const JobEnded& end) {
  QString detail = "No rank was running.";
  if (end.ended_ranks > 0) detail = phrase("{} ended.", counted(end.ended_ranks, "rank"));
  if (!end.unreachable_hosts.empty()) {
    return {Icon::Alert, Tone::Warning, "Stopped in part",
            phrase("{} ended. No answer from {}: processes may remain there.", counted(end.ended_ranks, "rank"),
                   fmt::join(end.unreachable_hosts, ", "))};
  }
  detail += " No process remains.";
  if (end.failure) return {Icon::Cross, Tone::Bad, "Failed", detail};
  return {Icon::Stop, Tone::Muted, "Stopped", detail};
}

Status stage_status(const HostProgress& host) {
  switch (host.stage) {
    case HostStage::Connecting:
      return busy("Connecting");
    case HostStage::Copying:
      return transfer("Copying", host.done_bytes, host.total_bytes, "node program");
    case HostStage::Inspecting:
      return busy("Inspecting", "Looking at devices and the model");
    case HostStage::Downloading:
      return transfer("Downloading", host.done_bytes, host.total_bytes, host.detail);
    case HostStage::Receiving:
      return transfer("Receiving", host.done_bytes, host.total_bytes, host.detail);
    case HostStage::Hashing:
      return transfer("Verifying", host.done_bytes, host.total_bytes, host.detail);
    case HostStage::Checking:
      return busy("Checking", to_qt(host.detail));
    case HostStage::Prepared:
      break;
  }
  return {Icon::Check, Tone::Good, "Ready"};
}

Status restart_status(const JobState& job, const JobRestarting& restart) {
  return busy("Restarting", restart.circumstances.empty() ? job_shape(job) : to_qt(restart.circumstances));
}

/// Ranks of a pipeline wait for their turn all the time, so only a verdict makes waiting a warning.
Status waiting(Tone tone = Tone::Muted) { return {Icon::Clock, tone, "Waiting"}; }

bool in_a_step(const RankState& rank) { return rank.status && rank.status->recorder.phase == RankPhase::Running; }

Status running_status(const RankState& rank, double unmoved_seconds) {
  const Record* record = rank.position();
  if (record == nullptr || record->entered_ns == 0 || record->left_ns != 0) {
    return {Icon::Compute, Tone::Good, "Computing"};
  }
  if (record->kind == CollectiveKind::Receive || unmoved_seconds > kWaitingSeconds) return waiting();
  return {Icon::Exchange, Tone::Accent, "Communicating"};
}

Status live_status(const JobState& job, const RankState& rank, const RankStatus& status) {
  if (status.process == ProcessState::Exited) return {Icon::Cross, Tone::Bad, "Exited"};
  if (status.process == ProcessState::Stopped) return {Icon::Alert, Tone::Warning, "Frozen"};
  switch (status.recorder.phase) {
    case RankPhase::Starting:
      return busy("Starting");
    case RankPhase::Loading: {
      const int64_t total = rank.plan.memory.weight_bytes + rank.plan.memory.host_bytes;
      return transfer("Loading", std::min(status.recorder.loaded_bytes, total), total);
    }
    case RankPhase::Joining:
      return busy("Joining");
    case RankPhase::Idle:
      if (std::ranges::any_of(job.ranks, in_a_step)) return waiting();
      return {Icon::Check, job.phase == JobPhase::Ready ? Tone::Muted : Tone::Good, "Ready"};
    case RankPhase::Running:
      return running_status(rank, status.unmoved_seconds);
    case RankPhase::Halted:
      break;
  }
  return {Icon::Stop, Tone::Warning, "Halted"};
}

}  // namespace

Status job_status(const JobState& job) {
  if (job.end) return end_status(*job.end);
  if (job.phase == JobPhase::None) return {Icon::Ring, Tone::Muted, "No job", "Pick a model and press Launch."};
  if (job.phase == JobPhase::Stopping) return busy("Stopping", job_shape(job));
  if (job.halted()) return {Icon::Alert, Tone::Bad, "Needs attention", job_shape(job)};
  if (job.restart) return restart_status(job, *job.restart);
  if (job.phase == JobPhase::Launching) return busy("Launching", job_shape(job));
  return {Icon::Check, Tone::Good, "Running", job_shape(job)};
}

Status host_status(const JobState& job, const HostProgress& host) {
  if (unreachable(job, host.host)) return {Icon::Alert, Tone::Warning, "Unreachable"};
  Status status = stage_status(host);
  if (!job.end) return status;
  return {Icon::Stop, Tone::Muted, "Ended", host.stage == HostStage::Prepared ? "" : "while " + status.word.toLower()};
}

Status rank_status(const JobState& job, const RankState& rank) {
  const MemoryPlan& memory = rank.plan.memory;
  if (job.phase == JobPhase::None || (job.plan && job.plan->misfit)) {
    if (memory.total_bytes() > memory.capacity_bytes) return {Icon::Cross, Tone::Bad, "Does not fit"};
    return {Icon::Check, Tone::Good, "Fits"};
  }
  if (unreachable(job, rank.plan.host)) return {Icon::Alert, Tone::Warning, "Unreachable"};
  if (job.end) return {Icon::Stop, Tone::Muted, "Ended"};
  if (job.phase == JobPhase::Stopping) return busy("Stopping");
  if (job.verdict && includes(job.verdict->ranks, rank.plan.rank)) {
    return {Icon::Alert, job.halted() ? Tone::Bad : Tone::Warning, "Suspect"};
  }
  if (!rank.status) return busy("Starting");
  if (job.stale(rank)) {
    return {Icon::Unknown, Tone::Muted, phrase("Silent for {:.0f} s", job.now_seconds - rank.heard_at_seconds)};
  }
  if (job.verdict && job.halted() && includes(job.verdict->waiting, rank.plan.rank)) return waiting(Tone::Warning);
  return live_status(job, rank, *rank.status);
}

QString check_text(const HostCheck& check) {
  return phrase("{}, {}: {} {}", check.host, check.name, check.detail, check.remedy).trimmed();
}

bool is_noteworthy(const HostCheck& check) {
  return check.outcome == CheckOutcome::Warning || check.name == "variables";
}

std::vector<std::string> ready_notes(const JobReady& ready) {
  std::vector<std::string> notes = ready.model.notes;
  if (ready.model.inexact) notes.push_back(*ready.model.inexact);
  for (const LeftOutDevice& left : ready.left_out) {
    notes.push_back(fmt::format("Running without {}{}{}: {}", left.device, left.device.empty() ? "" : " of ", left.host,
                                left.reason));
  }
  return notes;
}

std::string describe_formats(const JobPlan& plan) {
  std::string text(to_string(plan.type));
  if (plan.is_quantised()) text += fmt::format(", {} weights", plan.weights_name());
  if (plan.engine.fp8_cache) text += ", fp8 KV cache";
  if (!plan.adapted_modules.empty()) text += ", LoRA adapter";
  return text;
}

QString job_shape(const JobState& job) {
  if (!job.plan) return to_qt(job.options.model);
  std::set<std::string> hosts;
  for (const RankState& rank : job.ranks) hosts.insert(rank.plan.host);
  const std::string where = job.options.hostfile ? counted(hosts.size(), "host") : "this computer";
  const size_t stages = job.plan->stages.size();
  const bool has_drafts = job.plan->drafter || job.plan->engine.draft == DraftKind::Lookup;
  return phrase("{} · {} on {}{} · {}{}", job.options.model, counted(job.ranks.size(), "rank"), where,
                stages > 1 ? " · " + counted(stages, "stage") : "", describe_formats(*job.plan),
                has_drafts ? fmt::format(" · {} drafts", to_string(job.plan->engine.draft)) : "");
}

QString text_obstacle(const JobState& job) {
  if (!job.active()) return "Launch a model first.";
  if (job.phase == JobPhase::Stopping) return "The job is stopping.";
  if (job.failed()) return "The job cannot carry on. Restart it first.";
  if (job.model && !job.model->has_tokenizer) return "This model has no tokenizer, so it cannot read text.";
  return {};
}

QString position_text(const Record& record) {
  return phrase("Step {} · {}", format_count(record.step), describe(record.site));
}

QString collective_text(const Record& record) {
  const char* relation = record.left_ns != 0 ? "after" : "in";
  if (record.entered_ns == 0) relation = "before";
  return phrase("{} {} {}", relation, to_string(record.kind), format_count(record.collective));
}

double pass_position(const JobPlan& plan, Site site) {
  if (site.kind == SiteKind::Embedding) return 1;
  if (site.kind == SiteKind::Logits) return plan.layers() + 2;
  if (site.kind == SiteKind::StageInput) return 1 + plan.stages.at(site.index).layers.begin;
  return 1 + site.index + site.layer_progress();
}

QString verdict_title(const Verdict& verdict) { return to_qt(headline(verdict)); }

}  // namespace lockstep::ui
