#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "engine/job/daemon/job_summary.h"
#include "engine/os/unique_fd.h"

/// How jobs are found: each has a folder `lockstep/jobs/ID@MACHINE` in the user's state folder. Machines that share a
/// home leave each other's alone.
namespace lockstep {

std::string fresh_job_id();

/// Anything that fresh_job_id() cannot have made is bad input.
void check_job_id(std::string_view id);

/// This machine's own name.
std::string machine_name();

/// The entry of this process's job, from construction to destruction. It is locked for as long.
class JobEntry {
 public:
  explicit JobEntry(const JobSummary& job);
  ~JobEntry();
  JobEntry(const JobEntry&) = delete;
  JobEntry& operator=(const JobEntry&) = delete;

  /// For files that go with the job. Only the user can enter it.
  const std::filesystem::path& folder() const { return folder_; }

 private:
  std::filesystem::path folder_;
  UniqueFd lock_;
};

/// Where that job's controller says why it has crashed. It outlasts the entry.
std::filesystem::path crash_log_of(std::string_view id);

/// The ids of this machine's entries, whether or not their controllers live.
std::vector<std::string> list_entries();

/// What the entry tells of its job. The standing is Incompatible for another format, and otherwise Silent.
JobSummary read_entry(const std::string& id);

/// For an entry whose socket is gone. Returns false, and leaves it, if it has gone too or is locked: its controller
/// then lives where this process cannot reach it, as in another container.
bool remove_stale_entry(const std::string& id);

}  // namespace lockstep
