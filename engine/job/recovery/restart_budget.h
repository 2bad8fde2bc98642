#pragma once

#include <optional>

namespace lockstep {

/// How often a job may restart after a fault, and for how long it retries a launch that fails.
class RestartBudget {
 public:
  /// A job that stays ready for the probation has all its restarts again.
  RestartBudget(int limit, double probation_seconds) : limit_(limit), probation_seconds_(probation_seconds) {}

  /// Those that count against the limit.
  int attempts() const { return attempts_; }

  void note_ready(double now_seconds);
  void note_down(double now_seconds);

  /// False if no restart is left.
  bool spend();
  void refund();

  /// Before the next launch. The pauses grow, and end once they add up to more than a host needs to reboot.
  std::optional<double> next_pause_seconds();

 private:
  int limit_;
  double probation_seconds_;
  int attempts_ = 0;
  std::optional<double> ready_seconds_;
  double paused_seconds_ = 0;  ///< Since the job was last ready.
};

}  // namespace lockstep
