#pragma once

#include <chrono>
#include <deque>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/diagnosis/incidents/incident.h"
#include "engine/job/attempt/attempt.h"

namespace lockstep {

using SaveIncident = std::function<void(const Incident&, const std::filesystem::path&)>;

/// Collects what an incident file needs from one job's events, through its restarts, and writes a file for each fault.
class IncidentKeeper {
 public:
  /// A folder of the user's choice that cannot be written is bad input.
  explicit IncidentKeeper(const JobOptions& options, SaveIncident save = save_incident);

  /// Those of the job's variables.
  const Secrets& secrets() const { return secrets_; }

  void note(const Event& event);
  void note_requests(const std::vector<const Prompt*>& prompts);

  /// Takes the secrets out of the verdict, and returns its file. Why there is none is added to the evidence. It waits
  /// for the disk.
  std::optional<std::string> record(Diagnosis& diagnosis);

  /// Brings the file of the standing verdict up to date, with what became of it.
  void close(const std::string& outcome);

 private:
  using Clock = std::chrono::steady_clock;

  struct Case {
    Incident incident;
    std::optional<std::filesystem::path> file;
    std::string failure;  ///< Why there is no file.
    bool permanent = false;
    Clock::time_point opened = Clock::now();
  };

  Case open_case(const Diagnosis& diagnosis);
  void keep_latest(const std::filesystem::path& file);
  void describe(Case& target, const Diagnosis& diagnosis) const;
  std::filesystem::path choose_file(const Incident& incident) const;

  FaultOptions options_;
  SaveIncident save_;
  Secrets secrets_;
  Incident job_;  ///< What all its incidents share.
  std::deque<LogLine> logs_;
  std::optional<Case> standing_;
  int warning_files_ = 0;
  std::deque<std::filesystem::path> fault_files_;  ///< Oldest first.
};

}  // namespace lockstep
