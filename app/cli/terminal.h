#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::cli {

/// Spells out the control characters of text that comes from a model or a host, which a terminal would obey. Keeps
/// newlines and tabs.
std::string harmless(std::string_view text);

/// Aligned columns, a line for each row. The first `text_columns` are flush left, and the others flush right.
std::string format_table(const std::vector<std::vector<std::string>>& rows, size_t text_columns);

/// Standard output for results and standard error for all else, kept from garbling each other on one screen.
class Terminal {
 public:
  /// A result: exact in a file or a pipe, and harmless on a screen. Throws if it cannot be written.
  void print(std::string_view text);
  void print_line(const std::string& line) { print(line + "\n"); }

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
  Terminal();

  void start_fresh_line();

  bool output_on_screen_;
  bool errors_on_screen_;
  bool inside_line_ = false;  ///< The last result awaits its newline.
  bool progress_shown_ = false;
  std::vector<std::string> noted_labels_;
};

/// For the main thread only.
Terminal& terminal();

}  // namespace lockstep::cli
