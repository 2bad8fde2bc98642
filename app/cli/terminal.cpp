#include "app/cli/terminal.h"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include <fcntl.h>
#include <termios.h>
#include <unistd.h>
#include <utf8proc.h>

#include "engine/base/error.h"
#include "engine/base/files.h"
#include "engine/base/unique_fd.h"

namespace lockstep::cli {
namespace {

constexpr int64_t kBarCells = 24;

// A status longer than the screen must not wrap, or it could not be erased.
constexpr std::string_view kEraseLine = "\r\x1b[K";
constexpr std::string_view kWrapOff = "\x1b[?7l";
constexpr std::string_view kWrapOn = "\x1b[?7h";

size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

std::string format_bar(int64_t done, int64_t total) {
  const int64_t percent = std::clamp<int64_t>(done * 100 / total, 0, 100);
  std::string bar;
  for (int64_t cell = 0; cell < kBarCells; ++cell) bar += cell < percent * kBarCells / 100 ? "█" : "░";
  return fmt::format("{} {:3}%  ", bar, percent);
}

}  // namespace

std::string harmless(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    utf8proc_int32_t character = 0;
    const auto length =
        utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &character);
    if (length < 0) {
      shown += fmt::format("\\x{:02x}", static_cast<uint8_t>(text.front()));
    } else if (utf8proc_category(character) == UTF8PROC_CATEGORY_CC && character != '\n' && character != '\t') {
      shown += fmt::format("\\x{:02x}", character);
    } else {
      shown += text.substr(0, length);
    }
    text.remove_prefix(length < 0 ? 1 : length);
  }
  return shown;
}

std::string format_table(const std::vector<std::vector<std::string>>& rows, size_t text_columns) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], width_of(row[column]));
  }
  std::string table;
  for (const auto& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - width_of(row[column]), ' ');
      table += column < text_columns ? row[column] + padding : padding + row[column];
      table += "  ";
    }
    table.erase(table.find_last_not_of(' ') + 1);
    table += '\n';
  }
  return table;
}

Terminal::Terminal()
    : output_on_screen_(::isatty(STDOUT_FILENO) == 1),
      errors_on_screen_(::isatty(STDERR_FILENO) == 1 && environment_variable("TERM") != "dumb") {}

void Terminal::print(std::string_view text) {
  if (text.empty()) return;
  clear_progress();
  if (!write_all(STDOUT_FILENO, output_on_screen_ ? harmless(text) : text)) {
    throw system_error("Cannot write to standard output");
  }
  inside_line_ = !text.ends_with('\n');
}

void Terminal::note(std::string_view line) {
  start_fresh_line();
  write_all(STDERR_FILENO, harmless(line) + "\n");
}

void Terminal::show_progress(const std::string& label, int64_t done, int64_t total, bool noteworthy) {
  if (errors_on_screen_ && !inside_line_) {
    const std::string bar = total > 0 ? format_bar(done, total) : "";
    write_all(STDERR_FILENO, fmt::format("{}{}{}{}{}", kEraseLine, kWrapOff, bar, harmless(label), kWrapOn));
    progress_shown_ = true;
  } else if (noteworthy && std::ranges::count(noted_labels_, label) == 0) {
    noted_labels_.push_back(label);
    note(label);
  }
}

void Terminal::clear_progress() {
  if (std::exchange(progress_shown_, false)) write_all(STDERR_FILENO, kEraseLine);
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

  // Ctrl-C only ends the line here, and is raised once the terminal echoes again.
  termios quiet = usual;
  quiet.c_lflag &= ~(ECHO | ISIG);
  quiet.c_cc[VEOL] = usual.c_cc[VINTR];
  if (!echo) ::tcsetattr(keyboard.get(), TCSAFLUSH, &quiet);
  start_fresh_line();
  write_all(STDERR_FILENO, harmless(question) + " ");
  std::array<char, 4096> typed{};
  const ssize_t length = ::read(keyboard.get(), typed.data(), typed.size());
  if (!echo) ::tcsetattr(keyboard.get(), TCSANOW, &usual);

  const char last = length > 0 ? typed[length - 1] : '\0';
  std::optional<std::string> answer;
  if (last == '\n') answer.emplace(typed.data(), length - 1);
  ::explicit_bzero(typed.data(), typed.size());
  if (!echo || !answer) write_all(STDERR_FILENO, "\n");
  if (length > 0 && last == static_cast<char>(usual.c_cc[VINTR])) std::raise(SIGINT);
  return answer;
}

void Terminal::start_fresh_line() {
  clear_progress();
  if (std::exchange(inside_line_, false)) write_all(STDERR_FILENO, "\n");
}

Terminal& terminal() {
  static Terminal instance;
  return instance;
}

}  // namespace lockstep::cli
