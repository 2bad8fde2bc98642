#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

/// How a process has ended. One of the two is set.
struct ExitStatus {
  std::optional<int> code;
  std::optional<int> signal;
};

/// A process that this one started. It has a session of its own, so the terminal's Ctrl-C does not reach it and it
/// cannot prompt there. It inherits no blocked or ignored signal, and only the descriptors that it is given.
class ChildProcess {
 public:
  /// Changes to this process's variables. An empty optional removes one.
  using Environment = std::map<std::string, std::optional<std::string>>;

  struct Setup {
    std::vector<std::string> command;  ///< The program is looked up in PATH.
    std::vector<int> descriptors;      ///< They become its 0, 1, 2, …; -1 stands for /dev/null.
    Environment environment;
    /// It is killed when the thread that starts it ends, even if it is stopped. Its process group dies with it in turn.
    bool dies_with_parent = false;
    bool batch_scheduling = false;
  };

  /// Throws if the program cannot be started.
  explicit ChildProcess(const Setup& setup);

  /// Kills it, if it still runs.
  ~ChildProcess() { kill(); }
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  int id() const { return id_; }

  /// Its code or signal, if it has ended or does so within `timeout`.
  std::optional<ExitStatus> exit(std::chrono::milliseconds timeout = {});

  /// SIGKILL to its process group, which also ends stopped processes. Does not wait.
  void kill() const;

  /// Lets it outlive this object.
  void release() { exit_.emplace(); }

 private:
  int id_ = 0;
  bool kills_leftovers_;
  std::optional<ExitStatus> exit_;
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
