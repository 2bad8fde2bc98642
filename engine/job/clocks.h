#pragma once

#include <chrono>
#include <ctime>

/// The time, for the classes that take it as an argument so that tests can simulate it.
namespace lockstep {

inline double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// This one also runs while the computer sleeps.
inline double boot_seconds() {
  timespec now{};
  ::clock_gettime(CLOCK_BOOTTIME, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

}  // namespace lockstep
