#include "tests/support/terminal.h"

#include <cstdlib>

#include <fcntl.h>
#include <termios.h>

#include "engine/base/error.h"
#include "engine/cluster/agent/connection.h"
#include "engine/os/files.h"

namespace lockstep::test {

Terminal::Terminal() : user_end(::posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC)) {
  if (::unlockpt(user_end.get()) != 0) throw system_error("Cannot open a terminal");
  program_end.reset(::open(::ptsname(user_end.get()), O_RDWR | O_NOCTTY | O_CLOEXEC));
}

AtTerminal::AtTerminal(const Arguments& arguments)
    : process_({.command = Arguments{program("lockstep")} + arguments,
                .descriptors = std::vector<int>(3, terminal_.program_end.get()),
                .dies_with_parent = true}) {}

const std::string& AtTerminal::shown() { return shown_ += read_available(terminal_.user_end); }

bool AtTerminal::shows(const std::string& text) {
  const auto has_shown = [&] { return shown().find(text, answered_) != std::string::npos; };
  eventually([&] { return has_shown() || process_.exit(); });
  return has_shown();
}

bool AtTerminal::echoes() const {
  termios state{};
  ::tcgetattr(terminal_.program_end.get(), &state);
  return (state.c_lflag & ECHO) != 0;
}

void AtTerminal::type(std::string_view keys) const { write_all(terminal_.user_end.get(), keys); }

void AtTerminal::answer(const std::string& question, const std::string& reply) {
  if (!shows(question)) throw environment_error("It has not asked '{}', but said: {}", question, shown_);
  answered_ = shown_.size();
  type(reply + "\n");
}

std::optional<int> AtTerminal::exit_code() { return process_.exit(std::chrono::minutes(2)).value().code; }

std::string AtTerminal::finish() {
  terminal_.program_end.reset();
  EXPECT_TRUE(eventually([&] {
    shown();
    return !terminal_.user_end;
  }));
  EXPECT_EQ(process_.exit(std::chrono::minutes(1)).value().code, 0) << shown_;
  return shown_;
}

}  // namespace lockstep::test
