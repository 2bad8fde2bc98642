#include "engine/inference/links/inbox.h"

#include "engine/base/error.h"

namespace lockstep {

Inbox::Inbox(TlsLink link, std::vector<std::span<std::byte>> buffers, std::chrono::microseconds spin)
    : link_(std::move(link)),
      buffers_(std::move(buffers)),
      sizes_(buffers_.size()),
      spin_(spin),
      thread_([this](const std::stop_token& stop) { receive_all(stop); }) {}

std::span<const std::byte> Inbox::take() {
  std::unique_lock lock(mutex_);
  released_ = taken_;
  lock.unlock();
  changed_.notify_all();
  for (const Deadline end = deadline_in(spin_); received_ == taken_ && !has_passed(end);) {
    if (!try_receive()) std::this_thread::yield();
  }

  lock.lock();
  changed_.wait(lock, [&] { return received_ > taken_ || failure_; });
  if (received_ == taken_) std::rethrow_exception(failure_);
  const size_t turn = taken_++ % buffers_.size();
  return buffers_[turn].first(sizes_[turn]);
}

/// Returns whether a message has become whole.
bool Inbox::try_receive() {
  const std::scoped_lock reading(reading_);
  const std::optional<size_t> size = has_room() ? link_.try_peek() : std::nullopt;
  if (!size) return false;
  const size_t turn = received_ % buffers_.size();
  if (*size > buffers_[turn].size()) {
    throw Error(ErrorKind::Fault, fmt::format("The link for {} brings {} bytes, and has room for {}.", link_.name(),
                                              *size, buffers_[turn].size()));
  }
  if (!link_.try_receive(buffers_[turn].first(*size))) return false;
  sizes_[turn] = *size;
  const std::scoped_lock lock(mutex_);
  ++received_;
  changed_.notify_all();
  return true;
}

void Inbox::receive_all(const std::stop_token& stop) try {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return has_room(); })) {
    lock.unlock();
    pollfd readable = link_.interest(POLLIN);
    if (!try_receive()) poll_until({&readable, 1}, {});
    lock.lock();
  }
} catch (const std::exception&) {
  const std::scoped_lock lock(mutex_);
  failure_ = std::current_exception();
  changed_.notify_all();
}

}  // namespace lockstep
