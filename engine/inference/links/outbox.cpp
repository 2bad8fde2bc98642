#include "engine/inference/links/outbox.h"

namespace lockstep {

void Outbox::send(std::span<const std::byte> bytes, std::shared_ptr<const void> owner) {
  constexpr size_t kShortBytes = size_t{128} << 10;  // Takes about as long to send as a thread takes to wake.
  const std::scoped_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  if (backlog_.empty() && bytes.size() <= kShortBytes && link_.try_send(bytes)) return;
  backlog_.push_back({bytes, std::move(owner)});
  if (!thread_.joinable()) thread_ = std::jthread([this](const std::stop_token& stop) { send_backlog(stop); });
  changed_.notify_all();
}

void Outbox::await_backlog(size_t messages) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return failure_ || backlog_.size() <= messages; });
  if (failure_) std::rethrow_exception(failure_);
}

void Outbox::send_backlog(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!failure_ && changed_.wait(lock, stop, [&] { return !backlog_.empty(); })) {
    const std::span<const std::byte> bytes = backlog_.front().bytes;
    lock.unlock();
    std::exception_ptr failure;
    try {
      link_.send(bytes);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = failure;
    backlog_.pop_front();
    changed_.notify_all();
  }
}

}  // namespace lockstep
