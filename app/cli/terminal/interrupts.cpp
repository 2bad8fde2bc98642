#include "app/cli/terminal/interrupts.h"

#include <atomic>
#include <csignal>

#include <poll.h>
#include <unistd.h>

#include "app/options/output.h"
#include "engine/os/files.h"

namespace lockstep::cli {
namespace {

constexpr int kMaxDeferred = 2;

std::atomic<int> deferrals = 0;
std::atomic<int> last_signal = 0;
std::atomic<int> signal_count = 0;
std::atomic<bool> shows_progress = false;

void on_signal(int number) {
  last_signal = number;
  if (deferrals > 0 && ++signal_count <= kMaxDeferred) return;
  // Standard error may be a pipe that nobody reads.
  if (pollfd errors{STDERR_FILENO, POLLOUT, 0}; ::poll(&errors, 1, 0) > 0) {
    write_all(STDERR_FILENO, shows_progress ? kEraseLine : "");
    write_all(STDERR_FILENO, kInterruptedNote);
    write_all(STDERR_FILENO, "\n");
  }
  ::_exit(Interrupted(number).exit_code);
}

}  // namespace

void catch_interrupts() {
  shows_progress = notices_reach_a_screen();
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action{};
    ::sigaction(number, nullptr, &action);
    if (number == SIGHUP && action.sa_handler == SIG_IGN) continue;  // Under nohup.
    action.sa_handler = on_signal;
    action.sa_flags = 0;  // No SA_RESTART, so that a question at the terminal gives way.
    ::sigaction(number, &action, nullptr);
  }
}

DeferredInterrupts::DeferredInterrupts() : is_outermost_(deferrals++ == 0) {}

DeferredInterrupts::~DeferredInterrupts() { --deferrals; }

int interrupt_count() { return signal_count; }

void check_interrupt() {
  if (signal_count > 0) throw Interrupted(last_signal);
}

bool dismiss_interrupt(int signal) {
  int single = 1;
  return last_signal == signal && signal_count.compare_exchange_strong(single, 0);
}

}  // namespace lockstep::cli
