#include "engine/cluster/bundle/relay_channel.h"

#include <utility>

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

constexpr size_t kMaxQueuedBytes = size_t{256} << 20;
constexpr std::chrono::seconds kClosingTimeout{5};

}  // namespace

RelayChannel::RelayChannel(std::unique_ptr<RunningCommand> relay, std::string name, std::string address,
                           ChannelHandlers handlers)
    : name_(std::move(name)),
      address_(std::move(address)),
      handlers_(std::move(handlers)),
      relay_(std::move(relay)),
      thread_([this] { run(); }) {}

RelayChannel::~RelayChannel() {
  {
    const std::lock_guard lock(mutex_);
    state_ = State::Closing;
  }
  wake_fd_.ring();
  thread_.join();
}

void RelayChannel::write(std::string_view bytes) {
  {
    const std::lock_guard lock(mutex_);
    if (state_ != State::Open) return;
    if (queued_.size() + bytes.size() > kMaxQueuedBytes) {
      state_ = State::Overflowed;
    } else {
      queued_ += bytes;
    }
  }
  wake_fd_.ring();
}

void RelayChannel::run() {
  std::string reason;
  try {
    reason = carry_bytes();
  } catch (const std::exception& exception) {
    reason = exception.what();
  }
  const std::optional<CommandEnding>& ending = relay_->output().ending;
  const auto& tell = ending && ending->cut_off && handlers_.lost ? handlers_.lost : handlers_.closed;
  relay_.reset();
  std::unique_lock lock(mutex_);
  const bool asked_for = std::exchange(state_, State::Closed) == State::Closing;
  lock.unlock();
  if (!asked_for && tell) tell(reason);
}

// Returns why it stopped.
std::string RelayChannel::carry_bytes() {
  std::string batch;
  std::string_view unsent;
  Deadline closing_deadline;
  while (!has_passed(closing_deadline)) {
    wake_fd_.silence();
    const bool drained = unsent.empty();
    if (drained) batch.clear();
    const State state = take_queued(batch);
    if (drained) unsent = batch;
    if (state == State::Overflowed) return name_ + " has stopped reading its input";
    if (state == State::Closing && !closing_deadline) closing_deadline = deadline_in(kClosingTimeout);

    if (!unsent.empty()) {
      unsent.remove_prefix(relay_->write_some(unsent));
      if (unsent.empty()) wake_fd_.ring();  // More may have been queued behind this batch.
    } else if (state == State::Closing) {
      relay_->end_input();
    }
    deliver_output();
    if (const std::optional<CommandEnding>& ending = relay_->output().ending) {
      const bool explain = !ending->succeeded && !last_logged_.empty();
      return name_ + " " + ending->description + (explain ? " (last message: " + last_logged_ + ")" : "");
    }
    relay_->wait(wake_fd_.descriptor(), closing_deadline);
  }
  return name_ + " did not end in time";
}

// Takes nothing while `batch` is in use.
RelayChannel::State RelayChannel::take_queued(std::string& batch) {
  const std::lock_guard lock(mutex_);
  if (batch.empty()) batch.swap(queued_);
  return state_;
}

void RelayChannel::deliver_output() {
  const std::string errors = std::exchange(relay_->output().errors, {});
  const std::string out = std::exchange(relay_->output().out, {});
  if (!trim_blanks(errors).empty()) last_logged_ = last_line(errors);
  if (!errors.empty() && handlers_.logged) handlers_.logged(errors);
  if (!out.empty() && handlers_.received) handlers_.received(out);
}

}  // namespace lockstep
