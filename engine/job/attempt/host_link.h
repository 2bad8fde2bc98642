#pragma once

#include <chrono>
#include <condition_variable>
#include <filesystem>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <thread>

#include "engine/cluster/protocol/framing.h"
#include "engine/cluster/protocol/unconfirmed_frames.h"
#include "engine/job/events.h"

namespace lockstep {

struct Bundle;

struct LinkOpened {
  std::string address;
};

/// A link's last event.
struct LinkEnded {
  Failure cause;  ///< Of no interest after HostLink::close().
};

/// Files could not be sent to the host.
struct SendingFailed {
  Failure cause;
  std::optional<Artifact> unoffered;  ///< If it failed before the host had heard of them.
};

using HostEvent = std::variant<HostKeyQuestion, SecretQuestion, LinkOpened, FromAgent, HostProgress, HostCheck, LogLine,
                               SendingFailed, LinkEnded>;

/// What the links of a controller share.
struct LinkSettings {
  std::filesystem::path node_program;
  std::optional<std::filesystem::path> ssh_config;
  std::shared_ptr<LoginMemory> memory;
};

/// The controller's line to one agent, which outlasts the channels that carry it. Opening and closing a channel are
/// slow, so a thread of its own does both, and no method waits but the destructor. Any thread may call them.
class HostLink {
 public:
  /// Called from other threads, and never after the destructor has returned.
  using HostEventSink = std::function<void(HostEvent)>;

  HostLink(Host host, LinkSettings settings, HostEventSink sink);

  /// These do nothing unless the link is open.
  void send(const ToAgent& message);
  void send_block(std::string_view bytes);
  void send_heartbeat();

  /// Answers the login's open question. For a host key, any text means to trust it. An empty optional refuses, and the
  /// link then asks no further question until a message from the agent arrives.
  void answer(std::optional<std::string> answer);

  /// The agent is silent: try for a new channel to it, unless the old one speaks first.
  void doubt();

  /// Ends the link for that reason.
  void give_up(const std::string& reason);

  /// Gives up connecting, or closes the channel, which stops the job on that host.
  void close() { thread_.request_stop(); }

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;

  /// One channel. Never destroy it under the lock, since that waits for handlers that may want it.
  struct Line {
    int generation = 0;
    std::optional<std::string> ending;  ///< Under the lock, as are the next two.
    bool lost = false;
    bool heard = false;  ///< It leads to an agent.

    FrameReader frames;  ///< The channel's thread's, as are the next two.
    LogReader log;
    bool damaged = false;
    std::unique_ptr<NodeChannel> channel;
  };

  void run(const std::stop_token& stop);
  void hold(std::list<Line>& lines, const std::stop_token& stop);
  void reconnect(std::list<Line>& lines, Lock& lock, const std::stop_token& stop);
  void open(Line& line, const BundleCommand& command, const std::stop_token& stop);
  std::optional<std::string> ask(HostEvent question, const std::stop_token& stop);
  void receive(Line& line, std::string_view bytes);
  void accept(const Line& line, FromAgent message);
  void end(Line& line, const std::string& reason, bool lost);
  void send_numbered(std::string frame);
  void log(const std::vector<std::string>& lines);

  Host host_;
  LinkSettings settings_;
  HostEventSink sink_;
  std::shared_ptr<const Bundle> bundle_;  ///< Held through an outage, so that each attempt need not read it again.

  std::mutex mutex_;
  std::condition_variable_any changed_;
  Line* current_ = nullptr;
  int generation_ = 0;
  bool resuming_ = false;  ///< The agent has not yet answered on the current line, so frames are only kept.
  UnconfirmedFrames unconfirmed_;
  uint64_t received_ = 0;
  std::string agent_socket_;

  bool doubted_ = false;
  Clock::time_point next_doubt_;
  std::stop_source attempt_;  ///< Ends the opening of a new line.
  std::optional<std::string> breakage_;

  bool answered_ = false;
  bool refused_ = false;
  std::optional<std::string> answer_;

  std::jthread thread_;
};

}  // namespace lockstep
