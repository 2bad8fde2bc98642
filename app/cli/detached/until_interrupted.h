#pragma once

#include <stop_token>
#include <thread>

#include "app/cli/terminal/interrupts.h"
#include "engine/base/error.h"

namespace lockstep::cli {

/// Calls `work` with a token that a signal stops, and then throws Interrupted. To end at once would leave the wrapper
/// or the proxy of a login running.
template <typename Work>
auto until_interrupted(const Work& work) {
  const DeferredInterrupts deferred;
  std::stop_source cancel;
  const std::jthread watcher([&cancel](const std::stop_token& done) {
    while (!done.stop_requested() && interrupt_count() == 0) std::this_thread::sleep_for(kInterruptLatency);
    cancel.request_stop();
  });
  try {
    auto result = work(cancel.get_token());
    check_interrupt();
    return result;
  } catch (const Error&) {
    check_interrupt();
    throw;
  }
}

}  // namespace lockstep::cli
