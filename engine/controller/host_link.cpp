#include "engine/controller/host_link.h"

#include "engine/controller/placement.h"
#include "engine/protocol/codec.h"

namespace lockstep {

HostLink::HostLink(Host host, std::filesystem::path node_program, std::optional<std::filesystem::path> ssh_config,
                   NewsSink sink)
    : host_(std::move(host)),
      node_program_(std::move(node_program)),
      ssh_config_(std::move(ssh_config)),
      sink_(std::move(sink)),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void HostLink::send(const ToAgent& message) {
  const std::string frame = encode(message);
  const std::lock_guard lock(mutex_);
  if (channel_ != nullptr) channel_->write(frame);
}

void HostLink::answer_host_key(bool trust) {
  const std::lock_guard lock(mutex_);
  key_trusted_ = trust;
  changed_.notify_all();
}

void HostLink::run(const std::stop_token& stop) {
  Failure cause;
  try {
    sink_(HostProgress{host_.name, HostStage::Connecting});
    hold_channel(stop);
    log(log_.finish());
    cause.message = fmt::format("The connection to {} ended: {}", host_.name, breakage_.value_or(""));
  } catch (const std::exception& error) {
    cause = to_failure(error);
  }
  sink_(LinkEnded{cause});
}

void HostLink::hold_channel(const std::stop_token& stop) {
  const std::unique_ptr<NodeChannel> channel = open_channel(stop);
  channel->write(stream_header());
  // Released before the channel is destroyed, which waits for handlers that may want it.
  std::unique_lock lock(mutex_);
  channel_ = channel.get();
  sink_(LinkOpened{channel->address()});
  changed_.wait(lock, stop, [this] { return breakage_.has_value(); });
  channel_ = nullptr;
}

std::unique_ptr<NodeChannel> HostLink::open_channel(const std::stop_token& stop) {
  ChannelHandlers handlers{.received = [this](std::string_view bytes) { receive(bytes); },
                           .logged = [this](std::string_view bytes) { log(log_.read(bytes)); },
                           .closed = [this](const std::string& reason) { note_breakage(reason); }};
  const SshSettings settings{.config_file = ssh_config_,
                             .trust_key = [this, stop](const UnknownHostKey& key) { return ask_about_key(key, stop); },
                             .copying =
                                 [this](int64_t done_bytes, int64_t total_bytes) {
                                   sink_(HostProgress{host_.name, HostStage::Copying, {}, done_bytes, total_bytes});
                                 }};
  return lockstep::open_channel(host_, node_program_, {}, settings, std::move(handlers), stop);
}

bool HostLink::ask_about_key(const UnknownHostKey& key, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  key_trusted_.reset();
  sink_(HostKeyQuestion{key});
  changed_.wait(lock, stop, [this] { return key_trusted_.has_value(); });
  return key_trusted_.value_or(false);
}

void HostLink::receive(std::string_view bytes) {
  if (damaged_) return;
  try {
    const std::vector<std::string> frames = frames_.read(bytes);
    log(frames_.take_greeting());
    for (const std::string& frame : frames) sink_(decode<FromAgent>(frame));
  } catch (const Error& error) {
    damaged_ = true;
    note_breakage(error.what());
  }
}

void HostLink::log(const std::vector<std::string>& lines) {
  for (const std::string& line : lines) sink_(LogLine{host_.name, std::nullopt, line});
}

void HostLink::note_breakage(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (!breakage_) breakage_ = reason;
  changed_.notify_all();
}

}  // namespace lockstep
