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
  for (const Deadline end = deadline_in(spin_); received_ == taken_ && !has_passed(end);) std::this_thread::yield();

  lock.lock();
  changed_.wait(lock, [&] { return received_ > taken_ || failure_; });
  if (received_ == taken_) std::rethrow_exception(failure_);
  const size_t turn = taken_++ % buffers_.size();
  return buffers_[turn].first(sizes_[turn]);
}

void Inbox::receive_all(const std::stop_token& stop) try {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return received_ < released_ + buffers_.size(); })) {
    lock.unlock();
    const size_t turn = received_ % buffers_.size();
    sizes_[turn] = link_.peek().value();
    if (sizes_[turn] > buffers_[turn].size()) {
      throw Error(ErrorKind::Fault, fmt::format("The link for {} brings {} bytes, and has room for {}.", link_.name(),
                                                sizes_[turn], buffers_[turn].size()));
    }
    link_.receive(buffers_[turn].first(sizes_[turn]));
    lock.lock();
    ++received_;
    changed_.notify_all();
  }
} catch (const std::exception&) {
  const std::scoped_lock lock(mutex_);
  failure_ = std::current_exception();
  changed_.notify_all();
}

}  // namespace lockstep
