#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/queue.h"
#include "engine/job/controller.h"

namespace lockstep {

enum class AuditOutcome : uint8_t {
  Agreed,
  Faulty,        ///< The replays differ, or one of them failed. There is a verdict.
  Incomparable,  ///< The devices are of unlike kinds.
  Cancelled,
};

struct AuditReport {
  AuditOutcome outcome = AuditOutcome::Agreed;
  std::string summary;               ///< What was found, and what could not be checked.
  std::vector<std::string> replays;  ///< A line for each that was tried.
  std::optional<Verdict> verdict;    ///< Its ranks are numbered as in the job itself.
  std::optional<std::string> incident;
};

/// Whoever runs an audit. Its functions are called from the audit's thread, and may throw.
struct AuditClient {
  /// Runs each replay as a job, and has none before or after. Questions about hosts are answered through it, from any
  /// thread.
  Controller& controller;
  Queue<Event>& events;  ///< Where its sink puts every event.

  /// Gets the events that a user should see while a replay starts: HostProgress, both questions, LogLine, JobPlanned
  /// and, until the ranks are ready, Telemetry.
  std::function<void(const Event&)> show = [](const Event&) {};

  /// A line for each replay as it begins.
  std::function<void(const std::string&)> announce = [](const std::string&) {};

  /// Asked at least ten times a second.
  std::function<bool()> cancelled = [] { return false; };
};

/// Looks for a rank that computes wrongly. It replays the requests on the job's own split, then on splits that give
/// each rank's columns to another, and compares every slice of every step. A healthy job takes two launches.
///
/// It blocks until the end. Bad input and a failed launch are thrown; the controller's job may then still be running.
AuditReport run_audit(JobOptions options, std::vector<Request> requests, const AuditClient& client);

}  // namespace lockstep
