#include "engine/job/attempt/cluster_attempt.h"

#include <algorithm>
#include <utility>

#include "engine/base/overloaded.h"
#include "engine/cluster/protocol/codec.h"
#include "engine/cluster/protocol/framing.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr auto kSilenceWhilePreparing = 60s;
constexpr auto kSilenceWhileStopping = 10s;
constexpr auto kPauseBetweenProbes = 1s;

/// A longer gap between ticks means that this process was held up, which must not count as the hosts' silence.
constexpr auto kLongestTick = 500ms;

/// What the request takes in a message. One that the job cannot take is bad input.
size_t wire_bytes(const Request& request, const JobPlan& plan) {
  check_prompt_size(request.prompt, request.options.chat, plan.context);
  try {
    return encode<ToAgent>(LeaderCommands{{request}}).size();
  } catch (const Error& error) {
    throw prompt_too_long(error.what());
  }
}

}  // namespace

ClusterAttempt::ClusterAttempt(LaunchJob order, const std::filesystem::path& node_program,
                               std::shared_ptr<LoginMemory> memory, TaskQueue& tasks, AttemptSink sink)
    : sink_(std::move(sink)), scope_(tasks), launch_(std::move(order)), nodes_(launch_.hosts().size()) {
  const LinkSettings settings{node_program, launch_.order().options.ssh_config, std::move(memory)};
  std::vector<FileSender::Receiver> receivers;
  for (size_t host = 0; host < nodes_.size(); ++host) {
    const auto tell = [this, host](HostEvent event) {
      scope_.post([this, host, event = std::move(event)] { from_host(host, event); });
    };
    nodes_[host].link = std::make_unique<HostLink>(launch_.hosts()[host], settings, tell);
    receivers.push_back({name_of(host), nodes_[host].link.get(), tell});
  }
  preparation_ = std::make_unique<Preparation>(launch_, std::move(receivers), node_program, sink_);
}

void ClusterAttempt::handle(AttemptCommand command) {
  if (phase_ == Phase::Ended) return;
  std::visit(Overloaded{[&](LeaderCommands& commands) { send_to_leader(std::move(commands)); },
                        [&](ListFolder& request) { list_folder(request); }, [&](StopJob& /*order*/) { stop(); },
                        [&](auto& given) { answer(given); }},
             command);
  end_if_stopped();
}

void ClusterAttempt::from_host(size_t host, const HostEvent& event) {
  if (phase_ == Phase::Ended) return;
  const auto sending_failed = [&](const SendingFailed& failed) {
    if (phase_ == Phase::Preparing) preparation_->not_sent(host, failed);
  };
  try {
    std::visit(Overloaded{[&](const LinkOpened& opened) { link_opened(host, opened); },
                          [&](const FromAgent& message) { from_agent(host, message); },
                          [&](const HostKeyQuestion& question) { ask(host, question); },
                          [&](const SecretQuestion& question) { ask(host, question); }, sending_failed,
                          [&](const HostProgress& progress) { sink_(progress); },
                          [&](const LogLine& line) { sink_(line); }, [&](const HostCheck& check) { sink_(check); },
                          [&](const LinkEnded& ended) { link_ended(host, ended); }},
               event);
    proceed();
  } catch (const std::exception& error) {
    fail(error);
  }
  end_if_stopped();
}

// One question at a time: two hosts may share a name, and an answer must reach only the host that it was meant for.
void ClusterAttempt::ask(size_t host, Event question) {
  if (phase_ == Phase::Stopping) return;
  if (refused_ && phase_ == Phase::Preparing) return nodes_[host].link->answer(std::nullopt);
  withdraw_questions(host);
  questions_.push_back({host, std::move(question)});
  if (questions_.size() == 1) sink_(questions_.front().event);
}

// The one that the user sees keeps its place, so that the answer to it is not taken for the next one's.
void ClusterAttempt::withdraw_questions(size_t host) {
  if (questions_.empty()) return;
  questions_.front().withdrawn = questions_.front().withdrawn || questions_.front().host == host;
  const auto is_hosts = [&](const Question& question) { return question.host == host; };
  questions_.erase(std::remove_if(questions_.begin() + 1, questions_.end(), is_hosts), questions_.end());
}

void ClusterAttempt::answer(const AnswerHostKey& answer) {
  const auto* asked = questions_.empty() ? nullptr : std::get_if<HostKeyQuestion>(&questions_.front().event);
  if (asked != nullptr && asked->key.host == answer.host) {
    pass_answer(answer.trust ? std::optional<std::string>("yes") : std::nullopt);
  }
}

void ClusterAttempt::answer(const AnswerSecret& answer) {
  const auto* asked = questions_.empty() ? nullptr : std::get_if<SecretQuestion>(&questions_.front().event);
  if (asked != nullptr && asked->prompt.host == answer.host) pass_answer(answer.secret);
}

void ClusterAttempt::pass_answer(const std::optional<std::string>& answer) {
  const LaunchGoal goal = launch_.order().goal;
  // A refused first login fails a launch, so the other questions no longer matter.
  refused_ = !answer && nodes_[questions_.front().host].state == LinkState::Connecting &&
             (goal == LaunchGoal::Run || goal == LaunchGoal::Plan);
  do {
    const Question& question = questions_.front();
    if (!question.withdrawn) nodes_[question.host].link->answer(answer);
    questions_.pop_front();
  } while (refused_ && !questions_.empty());
  if (!questions_.empty() && phase_ != Phase::Stopping) sink_(questions_.front().event);
}

void ClusterAttempt::list_folder(const ListFolder& request) {
  for (size_t host = 0; host < nodes_.size(); ++host) {
    if (name_of(host) == request.host && nodes_[host].state == LinkState::Open && phase_ != Phase::Stopping) {
      return nodes_[host].link->send(BrowseFolder{request.path});
    }
  }
  sink_(FolderListed{.host = request.host,
                     .path = request.path,
                     .failure = to_failure(environment_error("There is no connection to {}.", request.host))});
}

void ClusterAttempt::link_opened(size_t host, const LinkOpened& opened) {
  nodes_[host].state = LinkState::Open;
  if (phase_ != Phase::Stopping) preparation_->opened(host, opened.address);
}

void ClusterAttempt::link_ended(size_t host, const LinkEnded& ended) {
  nodes_[host].state = LinkState::Ended;
  if (phase_ == Phase::Preparing) preparation_->lost(host, ended.cause);
  if (phase_ == Phase::Starting || phase_ == Phase::Ready) {
    sink_(LogLine{.host = name_of(host), .text = ended.cause.message});
  }
}

void ClusterAttempt::from_agent(size_t host, const FromAgent& message) {
  Node& node = nodes_[host];
  node.silence = {};
  withdraw_questions(host);  // They came from a reconnection that is not needed after all.
  if (const auto* logged = std::get_if<RankLogged>(&message)) {
    sink_(LogLine{name_of(host), logged->rank, logged->line});
  } else if (const auto* ended = std::get_if<RanksEnded>(&message)) {
    node.ended_ranks = ended->count;
    node.link->close();
  } else if (const auto* listed = std::get_if<FolderListed>(&message)) {
    FolderListed named = *listed;
    named.host = name_of(host);
    sink_(std::move(named));
  } else if (phase_ != Phase::Stopping) {
    from_agent_at_work(host, message);
  }
}

void ClusterAttempt::from_agent_at_work(size_t host, const FromAgent& message) {
  if (const auto* entry = std::get_if<Published>(&message)) broadcast(*entry);
  if (const auto* quit = std::get_if<AgentQuit>(&message)) return agent_quit(host, *quit);
  if (phase_ == Phase::Preparing) return preparation_->receive(host, message);
  if (probe_) probe_->receive(host, message);
  std::visit(Overloaded{[&](const Failure& failure) { fail(Error(launch_.attribute(host, failure))); },
                        [&](const RankStatuses& statuses) { observe(statuses); },
                        [&](const RankJoined& joined) { rank_joined(joined); },
                        [&](const RankReported& reported) { from_rank(reported); }, [](const auto& /*others*/) {}},
             message);
}

void ClusterAttempt::proceed() {
  if (phase_ != Phase::Preparing || !preparation_->done()) return;
  const std::optional<JobPlan>& plan = preparation_->plan();
  if (!plan) return stop();
  sink_(launch_.announce(*plan));
  if (plan->misfit) {
    fail(Error(ErrorKind::BadInput, preparation_->explain_misfit()));
  } else if (launch_.order().goal == LaunchGoal::Plan) {
    stop();
  } else {
    start_ranks(*plan);
  }
}

void ClusterAttempt::start_ranks(JobPlan plan) {
  const std::vector<StartRanks> orders = launch_.assign_ranks(plan);
  watch_ =
      std::make_unique<RankWatch>(std::move(plan), launch_.members().size() > 1, launch_.order().options.faults, sink_);
  phase_ = Phase::Starting;
  for (size_t host = 0; host < nodes_.size(); ++host) {
    if (orders[host].ranks.empty()) continue;
    nodes_[host].ranks = {orders[host].ranks.front().rank, orders[host].ranks.back().rank + 1};
    nodes_[host].link->send(orders[host]);
  }
}

void ClusterAttempt::rank_joined(const RankJoined& joined) {
  const std::optional<RankReady> model = launch_.ready(watch().plan(), joined.rank, joined.ready);
  if (!model) return;
  phase_ = Phase::Ready;
  sink_(JobReady{*model});
}

void ClusterAttempt::from_rank(const RankReported& reported) {
  const auto failed = [&](const RequestFailed& failure) {
    failure.nonfinite_step ? watch().explain(failure) : sink_(failure);
  };
  const Overloaded pass_on{failed, [&](const auto& other) { sink_(other); }};
  for (const RankReport& report : reported.reports) std::visit(pass_on, report);
}

void ClusterAttempt::observe(const RankStatuses& statuses) {
  bool some_exited = false;
  for (const RankStatus& status : statuses.ranks) {
    watch().observe(status);
    some_exited = some_exited || status.exit;
    if (phase_ == Phase::Starting && status.exit && status.exit->failure) {
      const auto& [kind, message, code] = *status.exit->failure;
      const std::string text =
          fmt::format("Rank {} on {}: {}", status.rank, watch().plan().ranks[status.rank].host, message);
      // Once it has begun to join the others, the cause may be theirs.
      const bool is_its_own = kind != ErrorKind::BadInput && status.recorder.phase < RankPhase::Joining;
      if (is_its_own) throw DeviceFailed({kind, text, code}, launch_.devices().at(status.rank));
      throw Error(kind, text, code);
    }
  }
  if (some_exited && !watch().verdict()) review();
}

/// In as few messages as will hold them.
void ClusterAttempt::send_to_leader(LeaderCommands commands) {
  if (phase_ != Phase::Ready) return;
  constexpr size_t kShortCommandBytes = 64;
  const JobPlan& plan = watch().plan();
  std::vector<LeaderCommands> messages;
  size_t room = 0;
  for (LeaderCommand& command : commands.commands) {
    size_t bytes = kShortCommandBytes;
    if (const auto* request = std::get_if<Request>(&command)) {
      try {
        bytes = wire_bytes(*request, plan);
      } catch (const Error& error) {
        sink_(RequestFailed{request->id, to_failure(error)});
        continue;
      }
    }
    if (bytes > room) {
      messages.emplace_back();
      room = kSafeFrameBytes;
    }
    room -= std::min(bytes, room);
    messages.back().commands.push_back(std::move(command));
  }
  const auto leader =
      std::ranges::find_if(nodes_, [&](const Node& node) { return node.ranks.contains(plan.leader()); });
  for (LeaderCommands& message : messages) leader->link->send(std::move(message));
}

void ClusterAttempt::tick(std::chrono::milliseconds elapsed, bool has_work) {
  if (phase_ == Phase::Ended) return;
  elapsed = std::min(elapsed, kLongestTick);
  check_suspension();
  since_heartbeat_ += elapsed;
  if (since_heartbeat_ >= kHeartbeatInterval) {
    since_heartbeat_ = {};
    for (const Node& node : nodes_) node.link->send_heartbeat();
  }
  for (size_t host = 0; host < nodes_.size(); ++host) {
    if (nodes_[host].state != LinkState::Connecting) nodes_[host].silence += elapsed;
    check_silence(host);
  }
  try {
    if (phase_ == Phase::Preparing) preparation_->tick(elapsed);
    proceed();
  } catch (const std::exception& error) {
    fail(error);
  }
  if (phase_ != Phase::Starting && phase_ != Phase::Ready) return end_if_stopped();
  probe_transport(elapsed);
  watch().observe_work(has_work);
  review();
}

void ClusterAttempt::agent_quit(size_t host, const AgentQuit& quit) {
  if (phase_ == Phase::Preparing && launch_.order().goal == LaunchGoal::Run) {
    fail(Error(ErrorKind::Environment, describe_quit(quit, name_of(host))));
  } else if (watch_) {
    watch_->observe_quit(nodes_[host].ranks, quit);
  }
}

// The agents have said so too, but their last words may have found no room while nobody was reading.
void ClusterAttempt::check_suspension() {
  const double now_seconds = boot_seconds();
  const double gap_seconds = now_seconds - std::exchange(last_tick_seconds_, now_seconds);
  if (gap_seconds <= silence_limit().count()) return;
  for (size_t host = 0; host < nodes_.size(); ++host) {
    const bool has_agent = nodes_[host].state != LinkState::Connecting && !launch_.findings(host).left_out;
    if (has_agent && !is_this_computer(launch_.hosts()[host])) agent_quit(host, {.silence_seconds = gap_seconds});
  }
}

std::chrono::duration<double> ClusterAttempt::silence_limit() const {
  return kSuspectSilence + std::chrono::duration<double>(launch_.order().options.reconnect_seconds);
}

void ClusterAttempt::check_silence(size_t host) {
  const Node& node = nodes_[host];
  if (node.state != LinkState::Open || node.silence <= kSuspectSilence) return;
  if (phase_ == Phase::Stopping && node.silence > kSilenceWhileStopping) node.link->close();
  node.link->doubt();

  // By then an agent behind a dead network has ended its ranks. One on this computer can only be frozen.
  const bool local = is_this_computer(launch_.hosts()[host]);
  const std::chrono::duration<double> limit = local ? kSilenceWhilePreparing : silence_limit();
  if (node.silence > limit && (!local || phase_ == Phase::Preparing)) {
    node.link->give_up(
        fmt::format("its agent has not answered for {:g} s. Check the host and its network.", limit.count()));
  }
}

void ClusterAttempt::probe_transport(std::chrono::milliseconds elapsed) {
  if (!probe_) {
    until_probe_ -= elapsed;
    if (until_probe_ <= 0ms && watch().needs_probe()) probe_ = preparation_->start_probe(PairProbe::Measures::Nothing);
    return;
  }
  probe_->tick(elapsed);
  if (!probe_->done()) return;
  std::vector<std::string> broken;
  for (const HostCheck& check : std::exchange(probe_, std::nullopt).value().checks()) {
    if (check.outcome == CheckOutcome::Failed) broken.push_back(check.detail);
  }
  watch().observe_probe(std::move(broken));
  until_probe_ = kPauseBetweenProbes;
}

void ClusterAttempt::review() {
  for (size_t host = 0; host < nodes_.size(); ++host) {
    const Node& node = nodes_[host];
    watch().observe_link(node.ranks, node.silence, node.state == LinkState::Ended,
                         is_this_computer(launch_.hosts()[host]));
  }
  watch().review();
}

void ClusterAttempt::fail(const std::exception& error) {
  if (phase_ == Phase::Stopping) return;
  if (const auto* failed = dynamic_cast<const DeviceFailed*>(&error)) ending_.culprit = failed->device;
  ending_.failure = to_failure(error);
  stop_hosts(false);
}

void ClusterAttempt::stop() {
  if (watch_) watch_->conclude();
  stop_hosts(phase_ == Phase::Ready && !watch().verdict());
}

void ClusterAttempt::stop_hosts(bool patient) {
  phase_ = Phase::Stopping;
  preparation_->cancel();
  broadcast(StopRanks{patient});
  for (const Node& node : nodes_) {
    if (node.ranks.empty()) node.link->close();
  }
}

void ClusterAttempt::broadcast(const ToAgent& message) {
  for (const Node& node : nodes_) node.link->send(message);
}

RankWatch& ClusterAttempt::watch() {
  if (!watch_) throw environment_error("An agent reports on ranks before any were started.");
  return *watch_;
}

void ClusterAttempt::end_if_stopped() {
  const auto has_ended = [](const Node& node) { return node.state == LinkState::Ended; };
  if (phase_ != Phase::Stopping || !std::ranges::all_of(nodes_, has_ended)) return;
  for (size_t host = 0; host < nodes_.size(); ++host) {
    const Node& node = nodes_[host];
    ending_.ended_ranks += node.ended_ranks.value_or(0);
    if (!node.ranks.empty() && !node.ended_ranks) ending_.unreachable_hosts.push_back(name_of(host));
  }
  phase_ = Phase::Ended;
  sink_(std::move(ending_));
}

}  // namespace lockstep
