#include "engine/cluster/agent/agent.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <list>
#include <memory>

#include <sys/signalfd.h>

#include "engine/base/queue.h"
#include "engine/base/secrets.h"
#include "engine/cluster/agent/controller_line.h"
#include "engine/cluster/agent/file_receiver.h"
#include "engine/cluster/agent/query_thread.h"
#include "engine/cluster/agent/supervised_rank.h"
#include "engine/cluster/agent/survey/link_probe.h"
#include "engine/cluster/agent/survey/model_survey.h"
#include "engine/cluster/protocol/codec.h"
#include "engine/cluster/protocol/node_command.h"
#include "engine/inference/hub/hub_settings.h"
#include "engine/os/log.h"
#include "engine/os/waiting.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kStatusInterval = 100ms;
constexpr auto kMemoryInterval = 250ms;
constexpr double kLongestGraceSeconds = 1e9;  // What a clock can still count.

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

void apply(const std::vector<Setting>& environment) {
  for (const Setting& setting : environment) ::setenv(setting.name.c_str(), expanded_value(setting).c_str(), 1);
}

/// One thread and one poll(). Whatever can be slow is a query for another, so that reports never pause.
class Agent {
 public:
  Agent(UniqueFd controller, UniqueFd listener, DeviceMonitors monitors, const AgentLimits& limits)
      : controller_(std::move(controller), std::move(listener)), monitors_(std::move(monitors)), limits_(limits) {}

  void run() {
    keep_bundle_marked(node_program());
    while (!finished()) {
      wait();
      read_signals();
      read_controller();
      queries_.run_posted();
      side_queries_.run_posted();
      bool some_exited = false;
      for (SupervisedRank& rank : ranks_) some_exited |= rank.serve();
      if (some_exited || due(next_status_, kStatusInterval)) report_ranks();
      if (dismissing_) dismiss_ranks();
      if (due(next_memory_, kMemoryInterval)) sample_memory();
      if (due(next_heartbeat_, kHeartbeatInterval)) controller_.send_heartbeat();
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
    std::vector<pollfd> interests{queries_.interest(), side_queries_.interest(), {signals_.get(), POLLIN, 0}};
    controller_.add_interests(interests);
    for (const SupervisedRank& rank : ranks_) rank.add_interests(interests);
    poll_until(interests, next_status_);
  }

  void read_signals() {
    signalfd_siginfo signal{};
    while (::read(signals_.get(), &signal, sizeof signal) > 0) {
      if (signal.ssi_signo == SIGCHLD) continue;
      log_warning(fmt::format("The agent got signal {}, and stops the job.", signal.ssi_signo));
      quit({.signal = static_cast<int>(signal.ssi_signo)});
    }
  }

  void read_controller() {
    for (ControllerLine::Arrival& arrival : controller_.exchange()) {
      if (auto* block = std::get_if<std::string>(&arrival)) {
        blocks_->push(std::move(*block));
      } else {
        std::visit([this](const auto& message) { handle(message); }, std::get<ToAgent>(arrival));
      }
    }
    if (controller_.silence() > limits_.silence) {
      if (!kill_time_) log_error("The controller has gone silent, so the agent stops the job.");
      quit({.silence_seconds = std::chrono::duration<double>(controller_.silence()).count()});
    }
    if (!controller_.open()) stop_within(0ms);
  }

  /// The reason goes first, so that the ranks' ends are not taken for faults of theirs.
  void quit(const AgentQuit& reason) {
    if (!kill_time_) send(reason);
    stop_within(0ms);
  }

  // The line has dealt with these.
  void handle(const Heartbeat& /*unused*/) {}
  void handle(const Resume& /*unused*/) {}

  void handle(const InspectHost& request) {
    apply(request.environment);  // There has been no query yet, so nothing is reading it.
    if (request.reconnect_seconds) {
      const std::chrono::duration<double> grace(std::min(*request.reconnect_seconds, kLongestGraceSeconds));
      limits_.silence = kSuspectSilence + std::chrono::ceil<std::chrono::milliseconds>(grace);
    }
    answer_later(queries_, [monitors = monitors_, request](auto& /*line*/) { return survey_host(monitors, request); });
  }

  void handle(const BrowseFolder& request) {
    answer_later(side_queries_, [request](auto& /*line*/) { return list_folder(request.path); });
  }

  void handle(const FindModel& request) {
    answer_later(queries_, [this, request](QueryThread::Line& line) -> FromAgent {
      try {
        ModelFound model = find_model(request, reporter<DownloadProgress>(line), reporter<HashProgress>(line));
        line.post([this, model] { model_ = model; });
        return model;
      } catch (const TokenNeeded& need) {
        return TokenWanted{need.cached_commit};
      } catch (const AdapterAbsent& error) {
        return ModelFailed{to_failure(error), true, Artifact::Adapter};
      } catch (const DraftModelAbsent& error) {
        return ModelFailed{to_failure(error), true, Artifact::DraftModel};
      } catch (const ModelAbsent& error) {
        return ModelFailed{to_failure(error), true};
      } catch (const std::exception& error) {
        return ModelFailed{to_failure(error)};
      }
    });
  }

  void handle(const OfferFiles& offer) {
    answer_later(queries_, [this, offer, blocks = blocks_](QueryThread::Line& line) {
      const auto ask = [&](const WantBytes& want) { line.post([this, want] { send(want); }); };
      const auto next_block = [&] {
        do {
          if (std::optional<std::string> block = blocks->pop(kStatusInterval)) return std::move(*block);
        } while (line.post([] {}));
        throw environment_error("The copy was cancelled.");
      };
      return receive_files(offer, {ask, next_block, reporter<ReceiveProgress>(line)});
    });
  }

  void handle(const ListenForProbes& request) {
    try {
      send(ProbeListening{probe_listener_.emplace(request).port()});
    } catch (const Error& error) {
      send(ProbeListening{.failure = error.what()});
    }
  }

  void handle(const ProbePeers& request) {
    answer_later(side_queries_, [request](auto& /*line*/) { return probe_peers(request); });
  }

  void handle(const EndProbes& /*unused*/) { probe_listener_.reset(); }

  void handle(const DismissRanks& /*unused*/) { dismissing_ = true; }

  void handle(const StartRanks& request) {
    apply(request.environment);  // The queries that read it are over.
    if (!secrets_) secrets_.emplace(own_environment());
    for (const char* name : kHubTokenVariables) ::unsetenv(name);  // Ranks download nothing.
    const auto on_join = [this](const RankJoined& joined) { confirm_model(joined); };
    try {
      for (const RankSpec& spec : request.ranks) {
        ranks_.emplace_back(spec, request.crowded, *secrets_, controller_, on_join);
      }
    } catch (const std::exception& error) {
      send(to_failure(error));
    }
  }

  /// A rank counts as ready only if the model's files are still those that were found before it loaded them.
  void confirm_model(const RankJoined& joined) {
    answer_later(side_queries_, [model = model_, joined](auto& /*line*/) {
      require_unchanged(model);
      return joined;
    });
  }

  void handle(const Published& entry) { tell_ranks(entry); }

  void handle(const LeaderCommands& commands) {
    const auto leader = std::ranges::find_if(ranks_, &SupervisedRank::leads);
    if (leader != ranks_.end()) leader->send(encode<ToRank>(commands));
  }

  void handle(const StopRanks& request) {
    const bool frozen = std::ranges::any_of(
        ranks_, [](SupervisedRank& rank) { return rank.observe().process == ProcessState::Stopped; });
    const auto timeout = rank_wrapper().empty() ? limits_.rank_exit : limits_.wrapped_rank_exit;
    tell_ranks(JobOver{});
    stop_within(request.patient && !frozen ? timeout : 0ms);
  }

  void stop_within(Clock::duration timeout) {
    kill_time_ = std::min(kill_time_.value_or(Clock::time_point::max()), Clock::now() + timeout);
  }

  void dismiss_ranks() {
    std::ranges::for_each(ranks_, &SupervisedRank::kill);
    if (!std::ranges::all_of(ranks_, &SupervisedRank::exited)) return;
    dismissed_.splice(dismissed_.end(), ranks_);
    dismissing_ = false;
    send(RanksDismissed{});
  }

  /// For a query: passes its progress on as a `Message`, a few times a second.
  template <typename Message>
  DownloadObserver reporter(QueryThread::Line& line) {
    return [this, &line, next = Clock::time_point()](const DownloadProgress& progress) mutable {
      return !due(next, kStatusInterval) || line.post([this, progress] { send_if_room(Message{progress}); });
    };
  }

  /// Sends the result of a slow question, or its failure.
  void answer_later(QueryThread& thread, std::function<FromAgent(QueryThread::Line&)> question) {
    thread.run([this, question = std::move(question)](QueryThread::Line& line) {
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
      queries_.run([this, &rank, monitors = monitors_, device = rank.device(), id = rank.process_id()](auto& line) {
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

  void send(const FromAgent& message) { controller_.send(message); }
  void send_if_room(const FromAgent& message) { controller_.send_if_room(message); }

  UniqueFd signals_ = take_signals();  // Before the queries' thread, which inherits the mask.
  ControllerLine controller_;
  DeviceMonitors monitors_;
  AgentLimits limits_;
  QueryThread queries_;
  QueryThread side_queries_;  ///< For what must not wait behind a download or a sick driver.
  std::shared_ptr<Queue<std::string>> blocks_ = std::make_shared<Queue<std::string>>();
  std::optional<ProbeListener> probe_listener_;
  ModelFound model_;
  std::optional<Secrets> secrets_;  ///< Of the ranks' variables, among them those that only this host's login sets.
  std::list<SupervisedRank> ranks_;
  std::list<SupervisedRank> dismissed_;  ///< Kept, since a query may still refer to them.
  bool dismissing_ = false;

  Clock::time_point next_status_;
  Clock::time_point next_memory_;
  Clock::time_point next_heartbeat_;
  std::optional<Clock::time_point> kill_time_;  ///< Set once the job is stopping.
  int samples_pending_ = 0;
};

}  // namespace

void run_agent(UniqueFd controller, UniqueFd listener, DeviceMonitors monitors, const AgentLimits& limits) {
  Agent(std::move(controller), std::move(listener), std::move(monitors), limits).run();
}

}  // namespace lockstep
