#include "engine/job/attempt/host_link.h"

#include <utility>

#include "engine/cluster/bundle/bundle.h"
#include "engine/cluster/protocol/codec.h"
#include "engine/job/launch/placement.h"

namespace lockstep {
namespace {

constexpr std::chrono::seconds kPauseBetweenAttempts{1};

}  // namespace

HostLink::HostLink(Host host, LinkSettings settings, HostEventSink sink)
    : host_(std::move(host)),
      settings_(std::move(settings)),
      sink_(std::move(sink)),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

void HostLink::send(const ToAgent& message) { send_numbered(encode(message)); }

void HostLink::send_block(std::string_view bytes) { send_numbered(encode_block(bytes)); }

void HostLink::send_numbered(std::string frame) {
  const Lock lock(mutex_);
  if (current_ == nullptr) return;
  if (!resuming_) current_->channel->write(frame);
  unconfirmed_.keep(std::move(frame));
}

void HostLink::send_heartbeat() {
  const Lock lock(mutex_);
  if (current_ != nullptr) current_->channel->write(encode<ToAgent>(Heartbeat{received_}));
}

void HostLink::answer(std::optional<std::string> answer) {
  const Lock lock(mutex_);
  answered_ = true;
  refused_ = refused_ || !answer;
  answer_ = std::move(answer);
  changed_.notify_all();
}

void HostLink::doubt() {
  const Lock lock(mutex_);
  if (agent_socket_.empty() || is_this_computer(host_) || Clock::now() < next_doubt_) return;
  doubted_ = true;
  changed_.notify_all();
}

void HostLink::give_up(const std::string& reason) {
  const Lock lock(mutex_);
  if (!breakage_) breakage_ = reason;
  attempt_.request_stop();
  changed_.notify_all();
}

void HostLink::run(const std::stop_token& stop) {
  Failure cause;
  try {
    sink_(HostProgress{host_.name, HostStage::Connecting});
    std::list<Line> lines;
    hold(lines, stop);
    for (Line& line : lines) {
      line.channel.reset();
      log(line.log.finish());
    }
    const Lock lock(mutex_);
    cause.message = fmt::format("The connection to {} ended: {}", host_.name, breakage_.value_or(""));
  } catch (const std::exception& error) {
    cause = to_failure(error);
  }
  sink_(LinkEnded{cause});
}

// Closing the line that the agent listens to would stop the job, so former lines stay until a new one is answered.
void HostLink::hold(std::list<Line>& lines, const std::stop_token& stop) {
  open(lines.emplace_back(), {}, stop);
  Lock lock(mutex_);
  current_ = &lines.back();
  current_->channel->write(stream_header());
  sink_(LinkOpened{current_->channel->address()});

  const auto has_spare_lines = [&] { return lines.size() > 1 && !resuming_; };
  while (changed_.wait(lock, stop, [&] { return breakage_ || current_->ending || doubted_ || has_spare_lines(); })) {
    if (!breakage_ && current_->ending && (!current_->lost || agent_socket_.empty())) breakage_ = current_->ending;
    if (breakage_ || stop.stop_requested()) break;
    if (has_spare_lines()) {
      lock.unlock();
      lines.pop_front();
      lock.lock();
    } else {
      reconnect(lines, lock, stop);
    }
  }
  current_ = nullptr;
}

void HostLink::reconnect(std::list<Line>& lines, Lock& lock, const std::stop_token& stop) {
  std::stop_source attempt = attempt_ = {};
  const BundleCommand command{.arguments = {"relay", agent_socket_}};
  Line& line = lines.emplace_back();
  line.generation = generation_ + 1;
  lock.unlock();
  try {
    const std::stop_callback on_close(stop, [&] { attempt.request_stop(); });
    bundle_ = load_bundle(settings_.node_program, Cancellation(attempt.get_token()));
    open(line, command, attempt.get_token());
    bundle_.reset();
  } catch (const std::exception& error) {
    if (!attempt.stop_requested()) log({fmt::format("Reconnecting: {}", error.what())});
  }
  lock.lock();
  // The old line stays in use unless the new one leads to the agent: a wrapper may have landed somewhere else.
  if (line.channel)
    changed_.wait_for(lock, stop, kSuspectSilence, [&] { return line.heard || line.ending || breakage_; });
  if (!line.channel || line.ending) {
    if (line.ending && !line.lost && current_->ending) breakage_ = line.ending;
    lock.unlock();
    lines.pop_back();
    lock.lock();
    changed_.wait_for(lock, stop, kPauseBetweenAttempts, [this] { return breakage_.has_value(); });
    return;
  }
  current_ = &line;
  generation_ = line.generation;
  resuming_ = true;
  doubted_ = false;
  next_doubt_ = Clock::now() + 2 * kSuspectSilence;
  line.channel->write(stream_header() + encode<ToAgent>(Resume{generation_, received_}));
}

void HostLink::open(Line& line, const BundleCommand& command, const std::stop_token& stop) {
  ChannelHandlers handlers{.received = [this, &line](std::string_view bytes) { receive(line, bytes); },
                           .logged = [this, &line](std::string_view bytes) { log(line.log.read(bytes)); },
                           .closed = [this, &line](const std::string& reason) { end(line, reason, false); },
                           .lost = [this, &line](const std::string& reason) { end(line, reason, true); }};
  const auto copying = [this](int64_t done_bytes, int64_t total_bytes) {
    sink_(HostProgress{host_.name, HostStage::Copying, {}, done_bytes, total_bytes});
  };
  const auto key_not_kept = [this](const std::string& cause) {
    sink_(HostCheck{host_.name, "known-hosts", CheckOutcome::Warning, cause,
                    "It stays unknown to later commands. Make room, or set UserKnownHostsFile in the SSH config."});
  };
  const SshSettings settings{
      .config_file = settings_.ssh_config,
      .trust_key = [&](const UnknownHostKey& key) { return ask(HostKeyQuestion{key}, stop).has_value(); },
      .copying = copying,
      .ask_secret = [&](const SecretPrompt& prompt) { return ask(SecretQuestion{prompt}, stop); },
      .memory = settings_.memory,
      .key_not_kept = key_not_kept};
  line.channel = open_channel(host_, settings_.node_program, command, settings, std::move(handlers), stop);
}

std::optional<std::string> HostLink::ask(HostEvent question, const std::stop_token& stop) {
  Lock lock(mutex_);
  if (refused_) return std::nullopt;
  answered_ = false;
  answer_.reset();
  sink_(std::move(question));
  changed_.wait(lock, stop, [this] { return answered_; });
  return std::exchange(answer_, std::nullopt);
}

void HostLink::receive(Line& line, std::string_view bytes) {
  if (line.damaged) return;
  if (const Lock lock(mutex_); !std::exchange(line.heard, true)) changed_.notify_all();
  try {
    const std::vector<std::string> frames = line.frames.read(bytes);
    log(line.frames.take_greeting());
    for (const std::string& frame : frames) accept(line, decode<FromAgent>(frame));
  } catch (const Error& error) {
    line.damaged = true;
    end(line, error.what(), false);
  }
}

void HostLink::accept(const Line& line, FromAgent message) {
  const Lock lock(mutex_);
  if (line.generation != generation_) return;
  if (std::exchange(doubted_, false)) attempt_.request_stop();
  refused_ = false;
  if (is_numbered(message)) ++received_;
  if (const auto* heartbeat = std::get_if<Heartbeat>(&message)) unconfirmed_.confirm(heartbeat->received);
  if (const auto* started = std::get_if<AgentStarted>(&message)) agent_socket_ = started->socket;
  if (const auto* resume = std::get_if<Resume>(&message); resume != nullptr && current_ != nullptr) {
    unconfirmed_.confirm(resume->received);
    for (const std::string& frame : unconfirmed_.frames()) current_->channel->write(frame);
    resuming_ = false;
    next_doubt_ = {};
    changed_.notify_all();
    log({"Reconnected."});
  }
  sink_(std::move(message));
}

void HostLink::end(Line& line, const std::string& reason, bool lost) {
  const Lock lock(mutex_);
  if (line.ending) return;
  line.ending = reason;
  line.lost = lost;
  changed_.notify_all();
}

void HostLink::log(const std::vector<std::string>& lines) {
  for (const std::string& line : lines) sink_(LogLine{host_.name, std::nullopt, line});
}

}  // namespace lockstep
