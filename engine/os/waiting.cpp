#include "engine/os/waiting.h"

#include <algorithm>

#include <sys/eventfd.h>

#include "engine/base/error.h"

namespace lockstep {

bool poll_until(std::span<pollfd> descriptors, const Deadline& deadline) {
  while (true) {
    int64_t milliseconds = -1;
    if (deadline) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(*deadline - std::chrono::steady_clock::now());
      milliseconds = std::clamp<int64_t>(left.count(), 0, INT32_MAX);
    }
    const int ready = ::poll(descriptors.data(), descriptors.size(), static_cast<int>(milliseconds));
    if (ready >= 0) return ready > 0;
    if (errno != EINTR) throw system_error("Cannot wait for input");
  }
}

WakeFd::WakeFd() : event_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!event_) throw system_error("Cannot create an event descriptor");
}

void WakeFd::ring() const { ::eventfd_write(event_.get(), 1); }

void WakeFd::silence() const {
  eventfd_t rings = 0;
  ::eventfd_read(event_.get(), &rings);
}

Cancellation::Cancellation(std::stop_token token)
    : token_(std::move(token)), on_stop_(token_, [this] { wake_fd_.ring(); }) {}

void Cancellation::check() const {
  if (token_.stop_requested()) throw environment_error("The connection was cancelled.");
}

}  // namespace lockstep
