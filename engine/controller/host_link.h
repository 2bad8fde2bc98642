#pragma once

#include <condition_variable>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "engine/controller/events.h"
#include "engine/protocol/framing.h"
#include "engine/protocol/messages.h"

namespace lockstep {

struct LinkOpened {
  std::string address;
};

/// A link's last news.
struct LinkEnded {
  Failure cause;  ///< Of no interest after HostLink::close().
};

using HostNews = std::variant<HostKeyQuestion, LinkOpened, FromAgent, HostProgress, LogLine, LinkEnded>;

/// The controller's line to one agent. Opening and closing a channel are slow, so a thread of its own does both, and
/// no method waits but the destructor.
class HostLink {
 public:
  /// Called from other threads, and never after the destructor has returned.
  using NewsSink = std::function<void(HostNews)>;

  HostLink(Host host, std::filesystem::path node_program, std::optional<std::filesystem::path> ssh_config,
           NewsSink sink);

  /// Does nothing unless the link is open.
  void send(const ToAgent& message);

  void answer_host_key(bool trust);

  /// Gives up connecting, or closes the channel, which stops the job on that host.
  void close() { thread_.request_stop(); }

 private:
  void run(const std::stop_token& stop);
  void hold_channel(const std::stop_token& stop);
  std::unique_ptr<NodeChannel> open_channel(const std::stop_token& stop);
  bool ask_about_key(const UnknownHostKey& key, const std::stop_token& stop);
  void receive(std::string_view bytes);
  void log(const std::vector<std::string>& lines);
  void note_breakage(const std::string& reason);

  Host host_;
  std::filesystem::path node_program_;
  std::optional<std::filesystem::path> ssh_config_;
  NewsSink sink_;

  // The channel's thread uses these while there is one.
  FrameReader frames_;
  LogReader log_;
  bool damaged_ = false;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  NodeChannel* channel_ = nullptr;
  std::optional<bool> key_trusted_;
  std::optional<std::string> breakage_;

  std::jthread thread_;
};

}  // namespace lockstep
