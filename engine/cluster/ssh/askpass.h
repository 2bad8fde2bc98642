#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/os/process.h"
#include "engine/os/stream_ends.h"

namespace lockstep {

/// What an `ssh` would ask on its terminal.
struct AskpassQuestion {
  int asker = 0;  ///< The process: the client that we started, or one for a jump host.
  std::string prompt;
  bool is_confirmation = false;
};

/// An SSH_ASKPASS program that hands the questions of an `ssh`, and of those that it starts, to this process. The
/// program and its pipes are descriptors of ours, reached through /proc, so no way of ending leaves a file behind.
class Askpass {
 public:
  Askpass();

  /// Makes an `ssh` use it.
  ChildProcess::Environment environment() const;

  /// Readable when there may be a question, and after interrupt().
  int descriptor() const { return questions_.near.get(); }

  /// For any thread. No question can be taken afterwards.
  void interrupt() const;

  /// Does not wait. The asker waits for answer().
  std::optional<AskpassQuestion> take_question();
  void answer(std::string_view text) const;

 private:
  StreamEnds questions_ = make_output_pipe();
  StreamEnds answers_ = make_output_pipe();
  UniqueFd program_;
  std::string received_;
};

}  // namespace lockstep
