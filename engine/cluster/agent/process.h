#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "engine/diagnosis/recorder/rank_status.h"

namespace lockstep {

/// A process that this one started, in a session of its own, so that the terminal's signals do not reach it.
class ChildProcess {
 public:
  struct Setup {
    std::vector<std::string> command;  ///< The program is looked up in PATH.
    std::vector<int> descriptors;      ///< They become its 0, 1, 2, …; -1 stands for /dev/null.
    bool dies_with_parent = false;     ///< Even if it is stopped. Strictly, with the thread that starts it.
    bool batch_scheduling = false;
  };

  /// Throws if the program cannot be started.
  explicit ChildProcess(const Setup& setup);

  /// Kills it, if it still runs.
  ~ChildProcess() { kill(); }
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  int id() const { return id_; }

  /// Its code or signal, if it has ended or does so within `timeout`. What it leaves in its group is killed then.
  std::optional<ProcessExit> exit(std::chrono::milliseconds timeout = {});

  /// SIGKILL to its process group, which also ends stopped processes. Does not wait.
  void kill() const;

  /// Lets it outlive this object.
  void release() { exit_.emplace(); }

 private:
  int id_ = 0;
  std::optional<ProcessExit> exit_;
};

struct ProcessActivity {
  bool stopped = false;    ///< By a signal or a debugger.
  double cpu_seconds = 0;  ///< Of all its threads.
};

/// Nothing if there is no such process.
std::optional<ProcessActivity> read_activity(int process_id);

/// Gives what a wrapper started the same fate as ChildProcess::Setup::dies_with_parent.
void die_with_parent();

}  // namespace lockstep
