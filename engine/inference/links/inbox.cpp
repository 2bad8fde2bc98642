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
  // It tries at least once: the message may lie in TLS's buffer, where no poll() sees it.
  const Deadline end = deadline_in(spin_);
  while (received_ == taken_ && !try_receive(taken_) && !has_passed(end)) std::this_thread::yield();

  lock.lock();
  changed_.wait(lock, [&] { return received_ > taken_ || failure_; });
  if (received_ == taken_) std::rethrow_exception(failure_);
  const size_t turn = taken_++ % buffers_.size();
  return buffers_[turn].first(sizes_[turn]);
}

/// Returns whether the message of this number is whole, which the other thread may have seen to.
bool Inbox::try_receive(size_t number) {
  const std::scoped_lock reading(reading_);
  if (received_ > number) return true;
  const std::optional<size_t> size = link_.try_peek();
  if (!size) return false;
  const size_t turn = number % buffers_.size();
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
  while (changed_.wait(lock, stop, [&] { return received_ < released_ + buffers_.size(); })) {
    const size_t number = received_;
    lock.unlock();
    pollfd readable = link_.interest(POLLIN);
    if (!try_receive(number)) poll_until({&readable, 1}, {});
    lock.lock();
  }
} catch (const std::exception&) {
  const std::scoped_lock lock(mutex_);
  failure_ = std::current_exception();
  changed_.notify_all();
}

}  // namespace lockstep
