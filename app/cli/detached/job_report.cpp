#include "app/cli/detached/job_report.h"

#include <algorithm>
#include <ctime>

#include <nlohmann/json.hpp>

#include "app/cli/terminal/json_format.h"
#include "app/cli/terminal/text_format.h"
#include "app/options/output.h"
#include "engine/base/units.h"
#include "engine/serving/verdict_json.h"

namespace lockstep::cli {
namespace {

using Ordered = nlohmann::ordered_json;

/// "45 s", "12 min", "3 h", "6 d".
std::string age_of(const JobSummary& job) {
  if (job.started == 0) return "-";
  const int64_t seconds = std::max<int64_t>(std::time(nullptr) - job.started, 0);
  if (seconds < 120) return fmt::format("{} s", seconds);
  if (seconds < 7200) return fmt::format("{} min", seconds / 60);
  return seconds < 172800 ? fmt::format("{} h", seconds / 3600) : fmt::format("{} d", seconds / 86400);
}

std::string standing_of(const JobSummary& job) {
  return fmt::format("{}{}", to_string(job.standing), job.detached ? "" : ", not detached");
}

std::string work_of(const JobSummary& job) {
  std::string work = job.api_url.value_or("");
  if (job.batch && job.batch->progress) {
    const BatchProgress& progress = *job.batch->progress;
    work += fmt::format("{}batch: {} of {}", work.empty() ? "" : ", ", format_count(progress.total() - progress.open),
                        format_count(progress.total()));
    if (progress.failed > 0) work += fmt::format(" ({} failed)", format_count(progress.failed));
  }
  return work;
}

const RankStatus* status_of(const RankPlan& rank, const JobRecord& record) {
  if (!record.telemetry()) return nullptr;
  const std::vector<RankStatus>& ranks = record.telemetry()->ranks;
  const auto found = std::ranges::find(ranks, rank.rank, &RankStatus::rank);
  return found == ranks.end() ? nullptr : &*found;
}

std::string_view activity_of(const RankStatus* status, const JobSummary& job) {
  if (job.standing == JobStanding::Finished) return "exited";
  if (status == nullptr) return "starting";
  if (status->process == ProcessState::Alive) return to_string(status->recorder.phase);
  return status->process == ProcessState::Stopped ? "stopped" : "exited";
}

Ordered host_field(const ControllerPlace& place) { return place.host ? Ordered(place.host->name) : Ordered(); }

Ordered batch_fields(const BatchSummary& batch) {
  Ordered fields = progress_fields(batch.progress.value_or(BatchProgress{}));
  fields["input"] = batch.input.string();
  fields["output"] = batch.output.string();
  fields["ended"] = batch.ended;
  fields["error"] = batch.failure ? Ordered(batch.failure->message) : Ordered();
  return fields;
}

Ordered job_fields(const ControllerPlace& place, const JobSummary& job) {
  return {{"id", job.id},
          {"host", host_field(place)},
          {"machine", job.machine},
          {"process_id", job.process_id},
          {"started", job.started},
          {"state", to_string(job.standing)},
          {"detached", job.detached},
          {"detail", job.detail},
          {"model", job.options.model},
          {"ranks", job.ranks},
          {"verdict", job.verdict ? verdict_fields(*job.verdict) : Ordered()},
          {"url", or_null(job.api_url)},
          {"batch", job.batch ? batch_fields(*job.batch) : Ordered()},
          {"generated_tokens", job.generated_tokens},
          {"waiting_sequences", job.waiting_sequences},
          {"running_sequences", job.running_sequences}};
}

}  // namespace

std::string job_text(const PlacedJob& placed) {
  const auto& [place, job] = placed;
  const std::string there = place.host ? " on " + place.name() : "";
  std::vector<std::vector<std::string>> rows{
      {"Job", job.id},
      {"State", standing_of(job)},
      {"Controller", fmt::format("process {} on {}, for {}", job.process_id, place.name(), age_of(job))},
      {"Model", harmless_on_one_line(job.options.model)}};
  if (!job.options.lora.empty()) rows.push_back({"Adapter", harmless_on_one_line(job.options.lora)});
  if (!job.options.draft_model.empty()) rows.push_back({"Draft model", harmless_on_one_line(job.options.draft_model)});
  if (job.api_url) rows.push_back({"API", *job.api_url + there});
  if (job.api_failure) rows.push_back({"API", job.api_failure->message});
  if (job.batch) {
    rows.push_back({"Batch", fmt::format("{} to {}{}", job.batch->input.string(), job.batch->output.string(), there)});
    if (job.batch->progress) rows.push_back({"", describe(*job.batch->progress)});
  }
  return format_table(rows, 2);
}

std::string job_json(const PlacedJob& placed) { return line_of({{"job", job_fields(placed.place, placed.job)}}); }

std::string state_text(const PlacedJob& placed, const JobRecord& record) {
  if (!record.planned()) return job_text(placed);
  std::vector<std::vector<std::string>> rows{{"Rank", "Host", "Device", "Activity", "Stage", "Process", "Planned"}};
  for (const RankPlan& rank : record.planned()->plan.ranks) {
    const RankStatus* status = status_of(rank, record);
    rows.push_back({std::to_string(rank.rank), rank.host, label(rank.device),
                    std::string(activity_of(status, placed.job)), std::to_string(rank.stage),
                    status != nullptr ? std::to_string(status->process_id) : "-",
                    format_bytes(rank.memory.total_bytes())});
  }
  return job_text(placed) + "\n" + format_table(rows, 4);
}

std::string state_json(const PlacedJob& placed, const JobRecord& record) {
  Ordered ranks = Ordered::array();
  for (const RankPlan& rank : record.planned() ? record.planned()->plan.ranks : std::vector<RankPlan>{}) {
    const RankStatus* status = status_of(rank, record);
    ranks.push_back({{"rank", rank.rank},
                     {"host", rank.host},
                     {"process_id", status != nullptr ? Ordered(status->process_id) : Ordered()},
                     {"activity", activity_of(status, placed.job)}});
  }
  return line_of({{"job", job_fields(placed.place, placed.job)},
                  {"plan", record.planned() ? plan_fields(record.planned()->plan) : Ordered()},
                  {"ranks", ranks}});
}

std::string jobs_text(const std::vector<JobsFound>& results) {
  std::vector<std::vector<std::string>> rows{{"Job", "Controller", "State", "Age", "Ranks", "Model", "Work"}};
  std::string details;
  for (const JobsFound& found : results) {
    for (const JobSummary& job : found.jobs) {
      rows.push_back({job.id, found.place.name(), standing_of(job), age_of(job),
                      job.ranks > 0 ? std::to_string(job.ranks) : "-", harmless_on_one_line(job.options.model),
                      work_of(job)});
      if (!job.detail.empty()) details += fmt::format("{}: {}\n", job.id, job.detail);
    }
  }
  if (rows.size() == 1) return "No jobs.\n";
  return format_table(rows, rows.front().size()) + (details.empty() ? "" : "\n" + details);
}

std::string jobs_json(const std::vector<JobsFound>& results) {
  Ordered jobs = Ordered::array();
  Ordered unreachable = Ordered::array();
  for (const JobsFound& found : results) {
    for (const JobSummary& job : found.jobs) jobs.push_back(job_fields(found.place, job));
    if (found.failure) unreachable.push_back({{"host", host_field(found.place)}, {"message", found.failure->message}});
  }
  return line_of({{"jobs", jobs}, {"unreachable", unreachable}});
}

std::string log_json(const LogLine& line) {
  return line_of({{"log", {{"host", line.host}, {"rank", or_null(line.rank)}, {"text", line.text}}}});
}

std::string stopped_text(const PlacedJob& placed, const std::optional<JobEnded>& end) {
  const std::string job = fmt::format("Job {} on {}", placed.job.id, placed.place.name());
  if (placed.job.standing == JobStanding::Lost) return fmt::format("{} was gone already. {}\n", job, placed.job.detail);
  if (!end) return job + " has stopped. Its controller gave no report, and was ended by a signal.\n";
  return fmt::format("{} has stopped: {} rank{} ended.\n", job, end->ended_ranks, end->ended_ranks == 1 ? "" : "s");
}

std::string stopped_json(const PlacedJob& placed, const std::optional<JobEnded>& end) {
  return line_of({{"stopped", placed.job.id},
                  {"host", host_field(placed.place)},
                  {"ended_ranks", end ? Ordered(end->ended_ranks) : Ordered()},
                  {"unreachable_hosts", end ? end->unreachable_hosts : std::vector<std::string>{}}});
}

}  // namespace lockstep::cli
