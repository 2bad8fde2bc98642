#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engine/os/process.h"
#include "engine/os/running_command.h"

namespace lockstep {

struct SubprocessOptions {
  ChildProcess::Environment environment;
};

/// A child process with its standard streams. If it is still running at destruction, its process group is killed.
class Subprocess final : public RunningCommand {
 public:
  /// The first argument is the program, which is looked up in PATH.
  explicit Subprocess(std::vector<std::string> arguments, const SubprocessOptions& options = {});
  ~Subprocess() override;
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;

  int id() const { return process_->id(); }

  /// Nothing while it runs, or if a signal has ended it.
  std::optional<int> exit_code() { return process_->exit().value_or(ExitStatus{}).code; }

  size_t write_some(std::string_view bytes) override;
  void end_input() override;
  bool wait(int interrupt, const Deadline& deadline) override;

  /// Ends the input and collects all output. The ending is not set if the deadline came first.
  const CommandOutput& finish(const Deadline& deadline, const Cancellation& cancel = Cancellation());

 private:
  void reap();

  std::optional<ChildProcess> process_;
  UniqueFd input_;
  UniqueFd out_;
  UniqueFd errors_;
  bool input_is_full_ = false;
};

/// Runs a quick helper program to its end. One that hangs is an environment error.
CommandOutput run_program(const std::vector<std::string>& arguments, const Cancellation& cancel = Cancellation());

/// The first executable file of that name in PATH.
std::optional<std::filesystem::path> find_in_path(std::string_view name);

}  // namespace lockstep
