#pragma once

#include <condition_variable>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <variant>

#include "engine/cluster/bundle/node_channel.h"
#include "engine/cluster/protocol/framing.h"
#include "engine/job/daemon/messages.h"

namespace lockstep {

/// The login is over, and the gateway has been started.
struct GatewayOpened {};

/// The last event of a link.
struct GatewayClosed {
  Failure cause;
  bool hung_up = false;  ///< It opened, and all that came through it was in order.
};

/// The login's progress and questions come as events.
using GatewayEvent = std::variant<Event, JobSummary, CaughtUp, JobList, GatewayOpened, GatewayClosed>;

/// A channel to `lockstep controller ACTION` at some place, opened and held by a thread of its own.
class GatewayLink final : public Controller {
 public:
  /// `sink` is called from other threads, and must not wait. `id` is empty for an action that takes none.
  GatewayLink(std::filesystem::path node_program, ControllerPlace place, const std::string& action,
              const std::string& id, std::function<void(GatewayEvent)> sink);

  /// Takes the answer to a question of its own login, and posts all else. What is too long to send is dropped.
  void send(Command command) override;

  /// Queues a message, also before the link is open. One that is too long is bad input.
  void post(const ToController& message);

 private:
  void run(const std::stop_token& stop);
  std::unique_ptr<NodeChannel> connect(const std::stop_token& stop);
  template <typename Answer>
  Answer ask(Event question, const std::stop_token& stop);
  void receive(std::string_view bytes);
  void close(GatewayClosed reason);

  const std::filesystem::path node_program_;
  const ControllerPlace place_;
  BundleCommand command_;
  const std::function<void(GatewayEvent)> sink_;
  FrameReader frames_;  ///< The channel's thread's, as is the next.
  bool damaged_ = false;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  NodeChannel* channel_ = nullptr;
  std::string unsent_ = stream_header();
  bool asking_ = false;
  std::optional<Command> answer_;
  std::optional<GatewayClosed> closed_;
  std::jthread thread_;
};

}  // namespace lockstep
