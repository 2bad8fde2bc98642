#pragma once

#include <chrono>
#include <csignal>
#include <exception>

/// Ctrl-C, SIGTERM and SIGHUP.
namespace lockstep::cli {

/// How long a loop that defers interrupts may wait between two looks at them.
inline constexpr std::chrono::milliseconds kInterruptLatency{50};

inline constexpr const char* kInterruptedNote = "Interrupted.";

struct Interrupted : std::exception {
  explicit Interrupted(int signal) : exit_code(128 + signal) {}
  int exit_code;
};

/// From now on a signal ends the program at once, with that note and exit code, unless it is deferred. Whatever the
/// program has started ends when its channel closes.
void catch_interrupts();

/// While one exists, signals are only counted, so that work can be ended in good order. The third ends the program.
class DeferredInterrupts {
 public:
  DeferredInterrupts();
  ~DeferredInterrupts();
  DeferredInterrupts(const DeferredInterrupts&) = delete;
  DeferredInterrupts& operator=(const DeferredInterrupts&) = delete;

  /// No other was there to handle a signal later.
  bool is_outermost() const { return is_outermost_; }

 private:
  bool is_outermost_;
};

int interrupt_count();

/// Throws Interrupted if a signal has been counted.
void check_interrupt();

/// Forgets a single `signal`. Returns false if that is not what has happened.
bool dismiss_interrupt(int signal = SIGINT);

}  // namespace lockstep::cli
