#include "app/cli/terminal/terminal.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include <fcntl.h>
#include <termios.h>
#include <unistd.h>

#include "app/cli/terminal/interrupts.h"
#include "engine/base/error.h"
#include "engine/os/unique_fd.h"

namespace lockstep::cli {
namespace {

constexpr int64_t kBarCells = 24;

std::string format_bar(int64_t done, int64_t total) {
  const auto percent =
      static_cast<int64_t>(std::clamp(static_cast<double>(done) * 100 / static_cast<double>(total), 0.0, 100.0));
  std::string bar;
  for (int64_t cell = 0; cell < kBarCells; ++cell) bar += cell < percent * kBarCells / 100 ? "█" : "░";
  return fmt::format("{} {:3}%  ", bar, percent);
}

}  // namespace

void Terminal::print(std::string_view text, Spelling spelling) {
  if (text.empty()) return;
  clear_progress();
  write_result(text, spelling);
  inside_line_ = !text.ends_with('\n');
}

void Terminal::print_last_line(const std::string& line) {
  try {
    print_line(line);
  } catch (const Error& error) {
    note(error.what());
  }
}

void Terminal::note(std::string_view line) {
  start_fresh_line();
  write_notice(fmt::format("{}\n", line));
}

void Terminal::show_progress(const std::string& label, int64_t done, int64_t total, bool noteworthy) {
  if (errors_on_screen_ && !inside_line_) {
    write_status((total > 0 ? format_bar(done, total) : "") + label);
    progress_shown_ = true;
  } else if (noteworthy && noted_labels_.insert(label).second) {
    note(label);
  }
}

void Terminal::clear_progress() {
  if (std::exchange(progress_shown_, false)) write_status("");
}

bool Terminal::confirm(const std::string& question) {
  const std::string answer = ask(question + " [y/N]", true).value_or("");
  return answer == "y" || answer == "Y" || answer == "yes";
}

std::optional<std::string> Terminal::ask(const std::string& question, bool echo) {
  // Standard input may be taken up by a prompt from a pipe.
  const UniqueFd keyboard(::isatty(STDIN_FILENO) == 1 ? ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                                      : ::open("/dev/tty", O_RDONLY | O_CLOEXEC));
  termios usual{};
  if (::isatty(STDERR_FILENO) != 1 || ::tcgetattr(keyboard.get(), &usual) != 0) return std::nullopt;

  // Ctrl-C only ends the line here, and is raised once the terminal echoes again. Other signals wait for that too.
  const DeferredInterrupts deferred;
  termios asking = usual;
  asking.c_lflag |= ICANON | ECHO;  // The line editor may have turned them off.
  if (!echo) {
    asking.c_lflag &= ~(ECHO | ISIG);
    asking.c_cc[VEOL] = usual.c_cc[VINTR];
  }
  ::tcsetattr(keyboard.get(), echo ? TCSANOW : TCSAFLUSH, &asking);
  start_fresh_line();
  write_notice(question + " ");
  std::array<char, 4096> typed{};
  const ssize_t length = ::read(keyboard.get(), typed.data(), typed.size());
  ::tcsetattr(keyboard.get(), TCSANOW, &usual);

  const char last = length > 0 ? typed[length - 1] : '\0';
  std::optional<std::string> answer;
  if (last == '\n') answer.emplace(typed.data(), length - 1);
  ::explicit_bzero(typed.data(), typed.size());
  if (!echo || !answer) write_notice("\n");
  if (length > 0 && last == static_cast<char>(usual.c_cc[VINTR])) std::raise(SIGINT);
  if (deferred.is_outermost()) check_interrupt();
  return answer;
}

void Terminal::start_fresh_line() {
  clear_progress();
  if (std::exchange(inside_line_, false)) write_notice("\n");
}

Terminal& terminal() {
  static Terminal instance;
  return instance;
}

}  // namespace lockstep::cli
