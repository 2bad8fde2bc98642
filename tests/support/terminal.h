#pragma once

#include <optional>
#include <string>

#include "engine/os/unique_fd.h"
#include "tests/support/program.h"

namespace lockstep::test {

/// A new pseudo-terminal.
struct Terminal {
  Terminal();

  UniqueFd user_end;  ///< Does not block.
  UniqueFd program_end;
};

/// `lockstep` on a terminal of its own.
class AtTerminal {
 public:
  explicit AtTerminal(const Arguments& arguments);

  const std::string& shown();
  /// Waits for the text, after all that has been answered, or until the program has ended.
  bool shows(const std::string& text);
  bool echoes() const;

  void type(std::string_view keys) const;
  /// Waits for the question, and types a line. Throws if it never comes.
  void answer(const std::string& question, const std::string& reply);

  std::optional<int> exit_code();
  /// Returns all that it has shown, once nothing holds the terminal any more. Expects success.
  std::string finish();

 private:
  Terminal terminal_;
  ChildProcess process_;
  std::string shown_;
  size_t answered_ = 0;
};

}  // namespace lockstep::test
