#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/os/waiting.h"

namespace lockstep {

struct CommandEnding {
  bool succeeded = false;
  std::string description;  ///< Completes "The command …": "exited with code 1".
  bool cut_off = false;     ///< It was the connection that ended.
};

/// What a command has produced. The reader removes what it has dealt with.
struct CommandOutput {
  std::string out;
  std::string errors;
  std::optional<CommandEnding> ending;  ///< Set after the last of `out`.
};

/// The standard streams of a command, on this computer or another. For one thread at a time.
class RunningCommand {
 public:
  virtual ~RunningCommand() = default;

  /// Sends as much as can go without waiting, and returns how much that was.
  virtual size_t write_some(std::string_view bytes) = 0;
  virtual void end_input() = 0;

  /// Waits until there may be news: output, the end, room for a short write to go on, or a readable `interrupt`.
  /// Returns false at the deadline.
  virtual bool wait(int interrupt, const Deadline& deadline) = 0;

  /// Any of the calls above may add to it.
  CommandOutput& output() { return output_; }

 private:
  CommandOutput output_;
};

}  // namespace lockstep
