#include "engine/cluster/agent/controller_line.h"

#include "engine/cluster/protocol/codec.h"
#include "engine/os/private_socket.h"

namespace lockstep {
namespace {

constexpr size_t kCrowdedBytes = size_t{16} << 20;

}  // namespace

ControllerLine::ControllerLine(UniqueFd socket, UniqueFd listener)
    : current_(std::move(socket)), listener_(std::move(listener)) {
  if (listener_) send(AgentStarted{name_of(listener_)});
}

void ControllerLine::add_interests(std::vector<pollfd>& interests) const {
  interests.push_back(current_.interest());
  interests.push_back({listener_.get(), POLLIN, 0});
  for (const Connection& caller : callers_) interests.push_back(caller.interest());
}

std::vector<ControllerLine::Arrival> ControllerLine::exchange() {
  read_callers();
  std::vector<Arrival> arrivals;
  for (const std::string& frame : current_.exchange()) {
    last_heard_ = std::chrono::steady_clock::now();
    if (const auto block = decode_block(frame)) {
      ++received_;
      arrivals.emplace_back(std::string(*block));
      send_heartbeat();  // So that the controller need not keep half a second of a fast link.
      continue;
    }
    ToAgent message = decode<ToAgent>(frame);
    if (const auto* heartbeat = std::get_if<Heartbeat>(&message)) unconfirmed_.confirm(heartbeat->received);
    if (is_numbered(message)) {
      ++received_;
      arrivals.emplace_back(std::move(message));
    }
  }
  return arrivals;
}

void ControllerLine::read_callers() {
  if (UniqueFd socket = listener_ ? accept_own_user(listener_) : UniqueFd()) callers_.emplace_back(std::move(socket));
  callers_.remove_if([this](Connection& caller) {
    ToAgent first;
    try {
      const std::vector<std::string> frames = caller.exchange();
      if (frames.empty()) return !caller.open();
      first = decode<ToAgent>(frames.front());
    } catch (const Error&) {
      return true;  // It is no relay of this job, which goes on.
    }
    const auto* resume = std::get_if<Resume>(&first);
    if (resume == nullptr || resume->generation <= generation_) return true;
    generation_ = resume->generation;
    last_heard_ = std::chrono::steady_clock::now();
    current_ = std::move(caller);
    unconfirmed_.confirm(resume->received);
    send(Resume{generation_, received_});
    for (const std::string& frame : unconfirmed_.frames()) current_.send(frame);
    return true;
  });
}

void ControllerLine::send(const FromAgent& message) {
  std::string frame = encode(message);
  current_.send(frame);
  if (is_numbered(message)) unconfirmed_.keep(std::move(frame));
}

void ControllerLine::forward(std::string frame) {
  frame += '\n';
  current_.send(frame);
  unconfirmed_.keep(std::move(frame));
}

void ControllerLine::send_if_room(const FromAgent& message) {
  if (!current_.congested() && (!is_numbered(message) || unconfirmed_.bytes() < kCrowdedBytes)) send(message);
}

}  // namespace lockstep
