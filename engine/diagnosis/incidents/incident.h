#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/api/request.h"
#include "engine/base/secrets.h"
#include "engine/base/setting.h"
#include "engine/cluster/protocol/host_reports.h"
#include "engine/diagnosis/verdicts/diagnose.h"

/// What is kept of a fault. Any thread may call these functions.
namespace lockstep {

/// A verdict of the job, and what became of it.
struct PastVerdict {
  std::string time;  ///< UTC, as in "2026-03-01T14:07:09Z".
  VerdictKind kind = VerdictKind::Stalled;
  std::string message;
  std::string outcome;  ///< Such as "It cleared after 4 s."; empty while it stands.
};

struct Incident {
  std::string program;  ///< "Lockstep 0.1.0".
  std::string time;
  std::string model;
  JobPlan plan;
  Verdict verdict;
  JobObservation observation;
  std::vector<HostSurveyed> hosts;
  std::vector<Setting> environment;  ///< The controller's settings for CUDA and NCCL.
  std::vector<LogLine> logs;         ///< The latest.
  std::vector<PastVerdict> history;  ///< Oldest first; the last is this one.
  int64_t open_requests = 0;
  std::vector<Prompt> prompts;  ///< Of those requests, if the user asked for them.

  /// Of the ranks that had reported.
  std::vector<RankStatus> statuses() const;
};

/// Anything but a sound incident file of a known version, and of at most 64 MiB, is bad input.
Incident load_incident(const std::filesystem::path& file);

/// Replaces the file in one step. A new one can be read only by its owner.
void save_incident(const Incident& incident, const std::filesystem::path& file);

/// Takes the secrets out of every text that it holds.
void redact(Incident& incident, const Secrets& secrets);

/// Diagnoses the stored observation again. What that cannot explain keeps the stored verdict.
Verdict diagnose_again(const Incident& incident);

/// Plain text for a bug report: verdict, evidence, advice, the job, its hosts, earlier verdicts and logs.
std::string report_text(const Incident& incident);

/// The same for a job without an incident file.
std::string report_text(const JobPlan& plan, std::span<const RankStatus> ranks, const Verdict& verdict);

/// The ranks' latest collectives in the Chrome trace format, which Perfetto reads.
std::string chrome_trace(const JobPlan& plan, std::span<const RankStatus> ranks, const std::optional<Verdict>& verdict);

/// In the user's state folder.
std::filesystem::path default_incident_folder();

}  // namespace lockstep
