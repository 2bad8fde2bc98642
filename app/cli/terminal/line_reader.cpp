#include "app/cli/terminal/line_reader.h"

#include <array>
#include <clocale>
#include <exception>
#include <utility>

#include <histedit.h>
#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include "app/cli/terminal/interrupts.h"
#include "app/options/output.h"
#include "engine/base/error.h"
#include "engine/base/unicode/utf8.h"
#include "engine/os/files.h"

namespace lockstep::cli {
namespace {

void check_line_length(size_t bytes) {
  if (bytes > LineReader::kMaxLineBytes)
    throw bad_input("A line is longer than {} MiB.", LineReader::kMaxLineBytes >> 20);
}

/// With bracketed paste, a terminal marks where pasted text begins and ends, so its newlines do not send the line.
void set_bracketed_paste(bool on) {
  if (environment_variable("TERM").value_or("dumb") != "dumb")
    write_all(STDERR_FILENO, on ? "\x1b[?2004h" : "\x1b[?2004l");
}

/// Waits for standard input, and appends what has come. Returns false at its end.
bool read_more_input(std::string& text) {
  std::array<char, 65536> chunk{};
  pollfd interest{STDIN_FILENO, POLLIN, 0};
  ::poll(&interest, 1, -1);  // Another program may have left it non-blocking.
  const ssize_t count = ::read(STDIN_FILENO, chunk.data(), chunk.size());
  if (count < 0 && errno != EINTR && errno != EAGAIN) throw system_error("Cannot read standard input");
  if (count > 0) text.append(chunk.data(), count);
  return count != 0;
}

}  // namespace

std::optional<std::string> read_all_input(size_t max_bytes) {
  std::string text;
  while (read_more_input(text)) {
    if (text.size() > max_bytes) return std::nullopt;
  }
  return text;
}

/// libedit, which draws on standard error and takes its keys from the reader.
class LineReader::Editor {
 public:
  explicit Editor(LineReader& reader) : reader_(reader) {
    constexpr int kHistoryLines = 1000;
    ::history(history_, &event_, H_SETSIZE, kHistoryLines);
    ::el_set(line_, EL_HIST, ::history, history_);
    ::el_set(line_, EL_EDITOR, "emacs");
    ::el_set(line_, EL_BIND, "^I", "ed-insert", nullptr);  // Pasted text keeps its tabs.
    ::el_set(line_, EL_BIND, "\\e[3~", "ed-delete-next-char", nullptr);
    ::el_set(line_, EL_CLIENTDATA, this);
    ::el_set(line_, EL_PROMPT, +[](EditLine* line) { return of(line).prompt_.data(); });
    ::el_set(line_, EL_GETCFN, +[](EditLine* line, wchar_t* key) { return of(line).read_key(*key) ? 1 : 0; });
    ::el_wset(
        line_, EL_ADDFN, L"paste", L"Insert pasted text",
        +[](EditLine* line, wint_t /*key*/) { return of(line).paste(); });
    ::el_set(line_, EL_BIND, "\\e[200~", "paste", nullptr);
    set_bracketed_paste(true);
  }

  ~Editor() {
    set_bracketed_paste(false);
    ::el_end(line_);
    ::history_end(history_);
    ::uselocale(usual_locale_);
    if (locale_ != nullptr) ::freelocale(locale_);
  }

  std::optional<std::string> next(const std::string& prompt) {
    // A Ctrl-D that was typed ahead would be lost in the change to raw mode.
    while (reader_.unread_.size() < kMaxLineBytes && reader_.read_within(0)) continue;
    prompt_ = prompt;
    line_bytes_ = 0;
    ::el_set(line_, EL_PREP_TERM, 1);
    int length = 0;
    const char* typed = ::el_gets(line_, &length);
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    if (typed == nullptr) return std::nullopt;
    std::string line = typed;
    if (line.ends_with('\n')) line.pop_back();
    if (!line.empty()) ::history(history_, &event_, H_ENTER, line.c_str());
    return line;
  }

 private:
  static Editor& of(EditLine* line) {
    void* editor = nullptr;
    ::el_get(line, EL_CLIENTDATA, &editor);
    return *static_cast<Editor*>(editor);
  }

  unsigned char paste() {
    constexpr std::wstring_view kEndOfPaste = L"\x1b[201~";
    std::wstring text;
    for (wchar_t key = 0, before = 0; !text.ends_with(kEndOfPaste); before = key) {
      if (!read_key(key)) return CC_EOF;
      // libedit has the terminal swap CR and LF, so a pasted CR LF arrives the other way round.
      if (key != L'\0' && (key != L'\r' || before != L'\n')) text += key == L'\r' ? L'\n' : key;
    }
    text.erase(text.size() - kEndOfPaste.size());
    ::el_winsertstr(line_, text.c_str());
    return CC_REFRESH;
  }

  /// An exception must not pass through libedit, so it is kept until that has returned.
  bool read_key(wchar_t& key) try {
    std::string& unread = reader_.unread_;
    while (unread.empty() || utf8::first(unread).form == utf8::Form::Unfinished) {
      if (reader_.at_end_) return false;
      const int64_t notices = notice_count();
      reader_.while_waiting_();
      // After Ctrl-Z, the shell hands the terminal back in its own mode.
      termios mode{};
      const bool resumed = ::tcgetattr(STDIN_FILENO, &mode) == 0 && (mode.c_lflag & ICANON) != 0;
      if (resumed) {
        for (const int raw : {0, 1}) ::el_set(line_, EL_PREP_TERM, raw);
        set_bracketed_paste(true);
      }
      if (resumed || notice_count() != notices) ::el_set(line_, EL_REFRESH);
      reader_.read_within(kInterruptLatency.count());
    }
    const utf8::Character character = utf8::first(unread);
    unread.erase(0, character.bytes);
    check_line_length(line_bytes_ += character.bytes);
    key = static_cast<wchar_t>(character.code);
    return true;
  } catch (...) {
    failure_ = std::current_exception();
    return false;
  }

  LineReader& reader_;
  // libedit takes its encoding from the thread's locale, and all of Lockstep's text is UTF-8.
  locale_t locale_ = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  locale_t usual_locale_ = ::uselocale(locale_);
  EditLine* line_ = ::el_init("lockstep", stdin, stderr, stderr);
  History* history_ = ::history_init();
  HistEvent event_{};
  std::string prompt_;
  size_t line_bytes_ = 0;
  std::exception_ptr failure_;
};

LineReader::LineReader(std::function<void()> while_waiting) : while_waiting_(std::move(while_waiting)) {
  if (::isatty(STDIN_FILENO) == 1 && notices_reach_a_screen()) editor_ = std::make_unique<Editor>(*this);
}

LineReader::~LineReader() = default;

std::optional<std::string> LineReader::next(const std::string& prompt) {
  while_waiting_();
  if (editor_) return editor_->next(prompt);
  if (::isatty(STDIN_FILENO) == 1) write_notice(prompt);
  for (size_t searched = 0; !at_end_ && unread_.find('\n', searched) == std::string::npos;) {
    check_line_length(searched = unread_.size());
    if (!read_within(kInterruptLatency.count())) while_waiting_();
  }
  if (unread_.empty()) return std::nullopt;
  std::string line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

/// Returns whether anything has come.
bool LineReader::read_within(int milliseconds) {
  pollfd interest{STDIN_FILENO, POLLIN, 0};
  if (at_end_ || ::poll(&interest, 1, milliseconds) <= 0) return false;
  at_end_ = !read_more_input(unread_);
  return !at_end_;
}

}  // namespace lockstep::cli
