#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <sys/types.h>

#include "engine/os/running_command.h"

namespace lockstep {

struct SubprocessOptions {
  std::map<std::string, std::optional<std::string>> environment;  ///< Changes to ours; nothing removes a variable.
  int socket = -1;  ///< If given, it serves as the program's standard input and output.
};

/// A program on this computer. It has a session of its own, so the terminal's Ctrl-C does not reach it and it cannot
/// prompt there. If it is still running at destruction, its process group is killed.
class Subprocess final : public RunningCommand {
 public:
  /// The first argument is the program, which is looked up in PATH.
  explicit Subprocess(std::vector<std::string> arguments, const SubprocessOptions& options = {});
  ~Subprocess() override;
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;

  pid_t id() const { return id_; }

  size_t write_some(std::string_view bytes) override;
  void end_input() override;
  bool wait(int interrupt, const Deadline& deadline) override;

  /// Ends the input and collects all output. The ending is not set if the deadline came first.
  const CommandOutput& finish(const Deadline& deadline, const Cancellation& cancel = Cancellation());

 private:
  void reap();

  pid_t id_ = -1;  // Until it is reaped.
  UniqueFd input_;
  UniqueFd out_;
  UniqueFd errors_;
  bool uses_socket_;
  bool input_is_full_ = false;
};

/// Runs a quick helper program to its end. One that hangs is an environment error.
CommandOutput run_program(const std::vector<std::string>& arguments, const Cancellation& cancel = Cancellation());

/// The first executable file of that name in PATH.
std::optional<std::filesystem::path> find_in_path(std::string_view name);

}  // namespace lockstep
