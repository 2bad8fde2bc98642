#include "engine/cluster/agent/rank_process.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include <fcntl.h>
#include <sys/socket.h>

#include "engine/base/overloaded.h"
#include "engine/cluster/agent/inspection/inspection.h"
#include "engine/cluster/agent/trial_rank.h"
#include "engine/cluster/protocol/codec.h"
#include "engine/cluster/protocol/framing.h"
#include "engine/cluster/protocol/node_command.h"
#include "engine/os/files.h"
#include "engine/os/log.h"
#include "engine/os/process.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

UniqueFd inherit(int descriptor) {
  if (::fcntl(descriptor, F_SETFD, FD_CLOEXEC) != 0) throw bad_input("Only an agent can start a rank.");
  return UniqueFd(descriptor);
}

/// A thread reads the socket, so the leader's loop finds its commands parsed. Messages are written by their senders.
class AgentLink : public RankLink {
 public:
  explicit AgentLink(UniqueFd socket) : socket_(std::move(socket)) {
    write_all(socket_.get(), stream_header());
    send(RankStarted{::getpid()});
  }

  ~AgentLink() override {
    leaving_ = true;
    ::shutdown(socket_.get(), SHUT_RDWR);
    reader_.join();
  }

  RankSpec await_spec() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return spec_.has_value(); });
    rank_ = spec_.value().rank;
    return spec_.value();
  }

  void send(const FromRank& message) {
    const std::string frame = encode(message);
    const std::lock_guard lock(writing_);
    write_all(socket_.get(), frame);
  }

  void publish(const std::string& key, const std::string& value) override { send(Published{key, value}); }

  std::string await(const std::string& key) override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closed_ || store_.contains(key); });
    if (!store_.contains(key)) throw environment_error("The job was stopped while its ranks were connecting.");
    return store_.at(key);
  }

  std::optional<LeaderCommand> next_command(std::chrono::milliseconds timeout) override {
    std::unique_lock lock(mutex_);
    if (timeout > 0ms) changed_.wait_for(lock, timeout, [this] { return closed_ || !commands_.empty(); });
    if (commands_.empty()) return std::nullopt;
    LeaderCommand command = std::move(commands_.front());
    commands_.pop_front();
    return command;
  }

  void report_ready(RankReady ready) override { send(RankJoined{rank_, std::move(ready)}); }

  void report(std::vector<RankReport> reports) override { send(RankReported{std::move(reports)}); }

  bool closed() override { return closed_; }

 private:
  void read_until_closed() {
    FrameReader frames;
    std::array<char, 65536> chunk{};
    ssize_t count = 0;
    while ((count = TEMP_FAILURE_RETRY(::read(socket_.get(), chunk.data(), chunk.size()))) > 0) {
      for (const std::string& frame : frames.read({chunk.data(), static_cast<size_t>(count)})) {
        accept(decode<ToRank>(frame));
      }
    }
    // Nobody is left to stop this rank, wherever it is stuck.
    if (!leaving_) std::_Exit(static_cast<int>(ErrorKind::Environment));
  }

  void accept(ToRank message) {
    const std::lock_guard lock(mutex_);
    std::visit(
        Overloaded{[&](RankSpec& spec) { spec_ = std::move(spec); },
                   [&](Published& entry) { store_[entry.key] = std::move(entry.value); },
                   [&](LeaderCommands& batch) { std::ranges::move(batch.commands, std::back_inserter(commands_)); },
                   [&](JobOver&) { closed_ = true; }},
        message);
    changed_.notify_all();
  }

  UniqueFd socket_;
  int rank_ = 0;
  std::mutex writing_;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> leaving_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<RankSpec> spec_;
  std::map<std::string, std::string> store_;
  std::deque<LeaderCommand> commands_;

  std::thread reader_{[this] { read_until_closed(); }};
};

}  // namespace

int run_rank_process(const RankParts& parts) {
  die_with_parent();
  allow_inspection();
  UniqueFd socket = inherit(kRankLinkDescriptor);
  Recorder recorder(inherit(kRankRecorderDescriptor));
  AgentLink link(std::move(socket));
  try {
    const RankSpec spec = link.await_spec();
    if (spec.trial) {
      run_trial_rank(spec, parts, recorder, link, [&](const TrialReport& report) { link.send(report); });
    } else {
      run_rank(spec, parts, recorder, link);
    }
    return 0;
  } catch (const std::exception& error) {
    const Failure failure = to_failure(error);
    log_error(failure.message);
    link.send(failure);
    return static_cast<int>(failure.kind);
  }
}

}  // namespace lockstep
