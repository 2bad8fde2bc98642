#pragma once

#include <vector>

#include "tests/support/sshd.h"
#include "tests/ui/driver.h"

namespace lockstep::test {

/// The processes, not counting zombies, with `text` in their arguments or environment.
std::vector<int> processes_mentioning(const std::string& text);

/// The real window over the real engine, on this computer.
class LocalConsole : public Driver {
 public:
  explicit LocalConsole(const JobOptions& given) : Driver([](ui::Services&) {}, {given}) {}

  /// Stops the job, which may be a detached one.
  ~LocalConsole();

  /// Presses Launch, and returns once the job is ready. Throws if it fails.
  void launch();
};

/// The real window over the real engine, with two SSH servers to launch on.
class ClusterConsole : public SshCluster, public Driver {
 public:
  /// `environment` is that of every login.
  explicit ClusterConsole(std::map<std::string, std::string> environment);

  /// Types a hostfile that gives each server two slots, and saves it.
  void write_hostfile_in_window(const std::filesystem::path& path) const;

  /// Sends a signal to the rank's process.
  void signal_rank(int rank, int signal);

  /// Whatever runs from the servers' logins: relays, agents and ranks.
  std::vector<int> remote_processes() const;
};

}  // namespace lockstep::test
