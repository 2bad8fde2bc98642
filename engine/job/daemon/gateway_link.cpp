#include "engine/job/daemon/gateway_link.h"

#include "engine/base/overloaded.h"
#include "engine/job/daemon/gateway.h"

namespace lockstep {

GatewayLink::GatewayLink(std::filesystem::path node_program, ControllerPlace place, const std::string& action,
                         const std::string& id, std::function<void(GatewayEvent)> sink)
    : node_program_(std::move(node_program)),
      place_(std::move(place)),
      command_{"lockstep", {kGatewayCommand, action}},
      sink_(std::move(sink)) {
  if (!id.empty()) command_.arguments.insert(command_.arguments.end(), {"--job", id});
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

void GatewayLink::send(Command command) {
  if (std::holds_alternative<AnswerHostKey>(command) || std::holds_alternative<AnswerSecret>(command)) {
    const std::lock_guard lock(mutex_);
    if (asking_) {
      answer_ = std::move(command);
      changed_.notify_all();
      return;
    }
  }
  try {
    post(std::move(command));
  } catch (const Error& error) {
    sink_(Event(LogLine{.host = place_.name(), .text = fmt::format("A command was dropped. {}", error.what())}));
  }
}

void GatewayLink::post(const ToController& message) {
  const std::string frame = encode(message);
  const std::lock_guard lock(mutex_);
  if (channel_ != nullptr) {
    channel_->write(frame);
  } else if (!closed_) {
    unsent_ += frame;
  }
}

void GatewayLink::run(const std::stop_token& stop) {
  try {
    const std::unique_ptr<NodeChannel> channel = connect(stop);
    sink_(GatewayOpened{});
    // Released before the channel is destroyed, which waits for handlers that may want it.
    std::unique_lock lock(mutex_);
    channel_ = channel.get();
    channel->write(std::exchange(unsent_, {}));
    changed_.wait(lock, stop, [this] { return closed_.has_value(); });
    channel_ = nullptr;
  } catch (const std::exception& error) {
    close({to_failure(error)});
  }
  if (!stop.stop_requested()) sink_(*closed_);
}

std::unique_ptr<NodeChannel> GatewayLink::connect(const std::stop_token& stop) {
  const auto closed = [this](const std::string& reason) {
    close({{ErrorKind::Environment, fmt::format("The connection to {} ended: {}.", place_.name(), reason)}, true});
  };
  const SshSettings settings{
      .config_file = place_.ssh_config,
      .trust_key = [&](const UnknownHostKey& key) { return ask<AnswerHostKey>(HostKeyQuestion{key}, stop).trust; },
      .copying =
          [this](int64_t done_bytes, int64_t total_bytes) {
            sink_(Event(HostProgress{place_.name(), HostStage::Copying, {}, done_bytes, total_bytes}));
          },
      .ask_secret = [&](const SecretPrompt& prompt) { return ask<AnswerSecret>(SecretQuestion{prompt}, stop).secret; },
      .memory = place_.logins};
  if (place_.host) sink_(Event(HostProgress{place_.name(), HostStage::Connecting}));
  return open_channel(place_.host.value_or(Host{.ssh = false}), node_program_, command_, settings,
                      {.received = [this](std::string_view bytes) { receive(bytes); }, .closed = closed}, stop);
}

template <typename Answer>
Answer GatewayLink::ask(Event question, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  asking_ = true;
  sink_(std::move(question));
  changed_.wait(lock, stop, [this] { return answer_ && std::holds_alternative<Answer>(*answer_); });
  asking_ = false;
  const std::optional<Command> answer = std::exchange(answer_, std::nullopt);
  return stop.stop_requested() ? Answer{} : std::get<Answer>(*answer);
}

void GatewayLink::receive(std::string_view bytes) {
  if (damaged_) return;
  try {
    for (const std::string& frame : frames_.read(bytes)) {
      std::visit(Overloaded{[&](Failure failure) { close({std::move(failure)}); },
                            [&](auto event) { sink_(std::move(event)); }},
                 decode<FromController>(frame));
    }
  } catch (const Error& error) {
    damaged_ = true;
    close({{ErrorKind::Environment, fmt::format("Cannot talk to the controller on {}. {} `lockstep stop` ends a job of "
                                                "any version.",
                                                place_.name(), error.what())}});
  }
}

void GatewayLink::close(GatewayClosed reason) {
  const std::lock_guard lock(mutex_);
  if (!closed_) closed_ = std::move(reason);
  changed_.notify_all();
}

}  // namespace lockstep
