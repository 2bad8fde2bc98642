#include "engine/diagnosis/incidents/incident.h"

#include "engine/base/units.h"
#include "engine/os/folders.h"

namespace lockstep {
namespace {

void add_section(std::string& text, std::string_view heading, const std::vector<std::string>& lines) {
  if (lines.empty()) return;
  text += fmt::format("\n{}\n", heading);
  for (const std::string& line : lines) text += fmt::format("  {}\n", line);
}

std::vector<std::string> describe_job(const JobPlan& plan, std::span<const RankStatus> ranks) {
  std::vector<std::string> lines{fmt::format("{}; a context of {} tokens; a KV cache of {}.", to_string(plan.type),
                                             format_count(plan.context), format_count(plan.kv_tokens))};
  for (const RankPlan& rank : plan.ranks) {
    const Range layers = plan.stages.at(rank.stage).layers;
    lines.push_back(fmt::format("Rank {}: {}, {} ({}), stage {}, layers {} to {}, {} planned", rank.rank, rank.host,
                                label(rank.device), rank.device.name, rank.stage, layers.begin, layers.end - 1,
                                format_bytes(rank.memory.total_bytes())));
  }
  for (const RankStatus& rank : ranks) {
    if (!rank.memory || !rank.memory->process_bytes) continue;
    lines.at(1 + rank.rank) += fmt::format(", {} used", format_bytes(*rank.memory->process_bytes));
  }
  return lines;
}

}  // namespace

std::vector<RankStatus> Incident::statuses() const {
  std::vector<RankStatus> reported;
  for (const RankObservation& rank : observation.ranks) {
    if (rank.status) reported.push_back(*rank.status);
  }
  return reported;
}

Verdict diagnose_again(const Incident& incident) {
  const Verdict& stored = incident.verdict;
  if (stored.doubt) return stored;  // Only the job knew which answers it had released.
  return (concerns_one_request(stored)
              ? diagnose_nonfinite(incident.plan, incident.observation, stored.step.value_or(0))
              : diagnose(incident.plan, incident.observation))
      .value_or(stored);
}

std::string report_text(const JobPlan& plan, std::span<const RankStatus> ranks, const Verdict& verdict) {
  std::string text = fmt::format("{}: {}\n", to_string(verdict.kind), verdict.message);
  add_section(text, "Evidence", verdict.evidence);
  if (!verdict.advice.empty()) add_section(text, "What to try", {verdict.advice});
  add_section(text, "Job", describe_job(plan, ranks));
  return text;
}

std::string report_text(const Incident& incident) {
  std::string text = report_text(incident.plan, incident.statuses(), incident.verdict);
  text += fmt::format("  Model {}; open requests: {}; {} at {}\n", incident.model, format_count(incident.open_requests),
                      incident.program, incident.time);
  for (const auto& [host, inventory] : incident.hosts) add_section(text, "Software on " + host, inventory.software);

  std::vector<std::string> lines;
  for (const auto& [name, value, expands] : incident.environment) lines.push_back(fmt::format("{}={}", name, value));
  add_section(text, "Environment", std::exchange(lines, {}));
  for (const PastVerdict& past : incident.history) {
    lines.push_back(fmt::format("{} {}: {}{}{}", past.time, to_string(past.kind), past.message,
                                past.outcome.empty() ? "" : " ", past.outcome));
  }
  add_section(text, "Verdicts of this job", std::exchange(lines, {}));
  for (const LogLine& line : incident.logs) {
    lines.push_back(
        fmt::format("[{}{}] {}", line.host, line.rank ? fmt::format(" rank {}", *line.rank) : "", line.text));
  }
  add_section(text, "Logs", lines);
  return text;
}

std::filesystem::path default_incident_folder() { return state_folder() / "incidents"; }

}  // namespace lockstep
