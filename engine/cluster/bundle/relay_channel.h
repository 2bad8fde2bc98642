#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "engine/cluster/bundle/node_channel.h"
#include "engine/os/running_command.h"

namespace lockstep {

/// A NodeChannel over a command that has been started, wherever it runs. A thread of its own sleeps until either side
/// has bytes.
class RelayChannel final : public NodeChannel {
 public:
  RelayChannel(std::unique_ptr<RunningCommand> relay, std::string name, std::string address, ChannelHandlers handlers);
  ~RelayChannel() override;
  RelayChannel(const RelayChannel&) = delete;
  RelayChannel& operator=(const RelayChannel&) = delete;

  void write(std::string_view bytes) override;
  std::string address() const override { return address_; }

 private:
  enum class State : uint8_t { Open, Closing, Overflowed, Closed };

  void run();
  std::string carry_bytes();
  State take_queued(std::string& batch);
  void deliver_output();

  const std::string name_;
  const std::string address_;
  const ChannelHandlers handlers_;
  std::unique_ptr<RunningCommand> relay_;  // The thread's alone, as is the next.
  std::string last_logged_;

  std::mutex mutex_;
  std::string queued_;
  State state_ = State::Open;
  WakeFd wake_fd_;
  std::thread thread_;
};

}  // namespace lockstep
