#include "engine/agent/agent.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <list>

#include <sys/signalfd.h>

#include "engine/agent/errand_thread.h"
#include "engine/agent/node_command.h"
#include "engine/agent/supervised_rank.h"
#include "engine/protocol/codec.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kStatusInterval = 100ms;
constexpr auto kMemoryInterval = 250ms;

UniqueFd take_signals() {
  sigset_t taken;
  ::sigemptyset(&taken);
  for (const int number : {SIGCHLD, SIGTERM, SIGINT, SIGHUP}) ::sigaddset(&taken, number);
  ::pthread_sigmask(SIG_BLOCK, &taken, nullptr);
  UniqueFd signals(::signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signals) throw system_error("Cannot watch for signals");
  return signals;
}

/// True once in every `interval`.
bool due(Clock::time_point& next, Clock::duration interval) {
  if (Clock::now() < next) return false;
  next = Clock::now() + interval;
  return true;
}

/// One thread and one poll(). Whatever can be slow is an errand for another, so that reports never pause.
class Agent {
 public:
  Agent(UniqueFd controller, DeviceMonitors monitors, const AgentLimits& limits)
      : controller_(std::move(controller)), monitors_(std::move(monitors)), limits_(limits) {}

  void run() {
    while (!finished()) {
      wait();
      read_signals();
      read_controller();
      errands_.run_posted();
      bool some_exited = false;
      for (SupervisedRank& rank : ranks_) some_exited |= rank.serve();
      if (some_exited || due(next_status_, kStatusInterval)) report_ranks();
      if (due(next_memory_, kMemoryInterval)) sample_memory();
      if (due(next_heartbeat_, kHeartbeatInterval)) send(Heartbeat{});
      if (kill_time_ && Clock::now() >= *kill_time_) std::ranges::for_each(ranks_, &SupervisedRank::kill);
    }
    const bool all_ended = std::ranges::all_of(ranks_, &SupervisedRank::exited);
    if (all_ended) send(RanksEnded{static_cast<int>(ranks_.size())});
    controller_.drain();
    if (!all_ended) throw environment_error("A rank was killed and has not ended. A driver or a disk is holding it.");
  }

 private:
  bool finished() const {
    return kill_time_ && (std::ranges::all_of(ranks_, &SupervisedRank::exited) ||
                          Clock::now() > *kill_time_ + limits_.killed_rank_exit);
  }

  void wait() {
    std::vector<pollfd> interests{controller_.interest(), errands_.interest(), {signals_.get(), POLLIN, 0}};
    for (const SupervisedRank& rank : ranks_) rank.add_interests(interests);
    const auto patience = std::chrono::ceil<std::chrono::milliseconds>(next_status_ - Clock::now());
    ::poll(interests.data(), interests.size(), static_cast<int>(std::max(patience, 0ms).count()));
  }

  void read_signals() {
    signalfd_siginfo signal{};
    while (::read(signals_.get(), &signal, sizeof signal) > 0) {
      if (signal.ssi_signo == SIGCHLD) continue;
      fmt::print(stderr, "The agent got signal {}, and stops the job.\n", signal.ssi_signo);
      stop_within(0ms);
    }
  }

  void read_controller() {
    for (const std::string& frame : controller_.exchange()) {
      last_heard_ = Clock::now();
      std::visit([this](const auto& message) { handle(message); }, decode<ToAgent>(frame));
    }
    const bool silent = Clock::now() - last_heard_ > limits_.silence;
    if (silent && !kill_time_) fmt::print(stderr, "The controller has gone silent, so the agent stops the job.\n");
    if (silent || !controller_.open()) stop_within(0ms);
  }

  void handle(const Heartbeat& /*unused*/) {}

  void handle(const InspectHost& request) {
    // There has been no errand yet, so nothing is reading the environment.
    for (const Setting& setting : request.environment) ::setenv(setting.name.c_str(), setting.value.c_str(), 1);
    answer_later(
        [monitors = monitors_, kind = request.device](ErrandThread::Line&) { return inspect_host(monitors, kind); });
  }

  void handle(const FindModel& request) {
    answer_later([this, request](ErrandThread::Line& line) {
      Clock::time_point next_progress;
      ModelFound model = find_model(request, [&](const DownloadProgress& progress) {
        const bool news = due(next_progress, kStatusInterval) || progress.done_bytes == progress.total_bytes;
        return !news || line.post([this, progress] { send_if_room(progress); });
      });
      if (request.hash_weights) model.weight_hashes = hash_weight_files(model.folder, [&] { return line.post([] {}); });
      return model;
    });
  }

  void handle(const StartRanks& request) {
    const auto forward = [this](const FromAgent& message) {
      std::holds_alternative<RankLogged>(message) ? send_if_room(message) : send(message);
    };
    try {
      for (const RankSpec& spec : request.ranks) ranks_.emplace_back(spec, request.crowded, forward);
    } catch (const std::exception& error) {
      send(to_failure(error));
    }
  }

  void handle(const Published& entry) { tell_ranks(entry); }

  void handle(const LeaderCommands& commands) {
    const auto leader = std::ranges::find_if(ranks_, &SupervisedRank::leads);
    if (leader != ranks_.end()) leader->send(encode<ToRank>(commands));
  }

  void handle(const StopRanks& request) {
    const bool frozen = std::ranges::any_of(
        ranks_, [](SupervisedRank& rank) { return rank.observe().process == ProcessState::Stopped; });
    const auto patience = rank_wrapper().empty() ? limits_.rank_exit : limits_.wrapped_rank_exit;
    tell_ranks(JobOver{});
    stop_within(request.patient && !frozen ? patience : 0ms);
  }

  void stop_within(Clock::duration patience) {
    kill_time_ = std::min(kill_time_.value_or(Clock::time_point::max()), Clock::now() + patience);
  }

  /// Sends the result of a slow question, or its failure.
  void answer_later(std::function<FromAgent(ErrandThread::Line&)> question) {
    errands_.run([this, question = std::move(question)](ErrandThread::Line& line) {
      FromAgent answer;
      try {
        answer = question(line);
      } catch (const std::exception& error) {
        answer = to_failure(error);
      }
      line.post([this, answer] { send(answer); });
    });
  }

  void sample_memory() {
    if (samples_pending_ > 0) return;
    for (SupervisedRank& rank : ranks_) {
      ++samples_pending_;
      errands_.run([this, &rank, monitors = monitors_, device = rank.device(), id = rank.process_id()](auto& line) {
        line.post([this, &rank, usage = monitors.of(device.kind).usage(device, id)] {
          rank.set_memory(usage);
          --samples_pending_;
        });
      });
    }
  }

  void report_ranks() {
    RankStatuses statuses;
    for (SupervisedRank& rank : ranks_) statuses.ranks.push_back(rank.observe());
    if (!ranks_.empty()) send_if_room(statuses);
  }

  void tell_ranks(const ToRank& message) {
    const std::string frame = encode(message);
    for (SupervisedRank& rank : ranks_) rank.send(frame);
  }

  void send(const FromAgent& message) { controller_.send(encode(message)); }

  /// For what a later message supersedes, and for logs, whose tail a rank's exit carries anyway.
  void send_if_room(const FromAgent& message) {
    if (!controller_.congested()) send(message);
  }

  UniqueFd signals_ = take_signals();  // Before the errands' thread, which inherits the mask.
  Connection controller_;
  DeviceMonitors monitors_;
  AgentLimits limits_;
  ErrandThread errands_;
  std::list<SupervisedRank> ranks_;

  Clock::time_point last_heard_ = Clock::now();
  Clock::time_point next_status_;
  Clock::time_point next_memory_;
  Clock::time_point next_heartbeat_;
  std::optional<Clock::time_point> kill_time_;  ///< Set once the job is stopping.
  int samples_pending_ = 0;
};

}  // namespace

void run_agent(UniqueFd controller, DeviceMonitors monitors, const AgentLimits& limits) {
  Agent(std::move(controller), std::move(monitors), limits).run();
}

}  // namespace lockstep
