#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "app/options/output.h"

namespace lockstep::cli {

/// Standard output for results and standard error for all else, kept from garbling each other on one screen.
class Terminal {
 public:
  /// A result. Throws if it cannot be written.
  void print(std::string_view text, Spelling spelling = Spelling::Harmless);
  void print_line(const std::string& line) { print(line + "\n"); }
  void print_answer(std::string_view text) { print(text, Spelling::ExactOffScreen); }

  /// For a command that has failed already, and whose cause must not give way to another.
  void print_last_line(const std::string& line);

  /// A line for standard error.
  void note(std::string_view line);

  /// Replaces the passing status, with a bar if there is a total. Away from a screen, only a new label is noted, and
  /// only if it is `noteworthy`.
  void show_progress(const std::string& label, int64_t done = 0, int64_t total = 0, bool noteworthy = false);
  void clear_progress();
  bool shows_progress() const { return errors_on_screen_; }

  /// False also if nobody is there to ask.
  bool confirm(const std::string& question);

  /// A line from the keyboard, which is shown only with `echo`. Nothing after Ctrl-D, or if nobody is there to ask.
  std::optional<std::string> ask(const std::string& question, bool echo);

 private:
  friend Terminal& terminal();
  Terminal() = default;

  void start_fresh_line();

  bool errors_on_screen_ = notices_reach_a_screen();
  bool inside_line_ = false;  ///< The last result awaits its newline.
  bool progress_shown_ = false;
  std::set<std::string> noted_labels_;
};

/// For the main thread only.
Terminal& terminal();

}  // namespace lockstep::cli
