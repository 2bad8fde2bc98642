#include "engine/controller/running_job.h"

#include "engine/base/overloaded.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

// Once ranks run, what a silence means is for diagnosis to say.
constexpr auto kSilenceWhilePreparing = 60s;
constexpr auto kSilenceWhileStopping = 10s;

}  // namespace

RunningJob::RunningJob(LaunchJob order, const std::filesystem::path& node_program, EventSink sink, const NewsSink& news)
    : sink_(std::move(sink)), launch_(std::move(order)), requests_(sink_), nodes_(launch_.hosts().size()) {
  for (size_t host = 0; host < nodes_.size(); ++host) {
    nodes_[host].link =
        std::make_unique<HostLink>(launch_.hosts()[host], node_program, launch_.order().options.ssh_config,
                                   [news, host](HostNews item) { news(host, std::move(item)); });
  }
}

void RunningJob::handle(size_t host, const HostNews& news) {
  try {
    std::visit(
        Overloaded{[&](const LinkOpened& opened) { link_opened(host, opened); },
                   [&](const FromAgent& message) { from_agent(host, message); },
                   [&](const HostKeyQuestion& question) { ask(host, question); },
                   [&](const HostProgress& progress) { sink_(progress); }, [&](const LogLine& line) { sink_(line); },
                   [&](const LinkEnded& ended) { link_ended(host, ended); }},
        news);
  } catch (const std::exception& error) {
    fail(to_failure(error));
  }
}

// One question at a time: two hosts may share a name, and an answer must trust only the key that was shown.
void RunningJob::ask(size_t host, const HostKeyQuestion& question) {
  if (phase_ == Phase::Stopping) return;
  questions_.emplace_back(host, question);
  if (questions_.size() == 1) sink_(question);
}

void RunningJob::answer(const AnswerHostKey& answer) {
  if (questions_.empty() || questions_.front().second.key.host != answer.host) return;
  nodes_[questions_.front().first].link->answer_host_key(answer.trust);
  questions_.pop_front();
  // A refusal fails the launch, so the other keys no longer matter.
  if (!answer.trust) questions_.clear();
  if (!questions_.empty() && phase_ != Phase::Stopping) sink_(questions_.front().second);
}

void RunningJob::link_opened(size_t host, const LinkOpened& opened) {
  nodes_[host].state = LinkState::Open;
  if (phase_ == Phase::Stopping) return;
  sink_(HostProgress{name_of(host), HostStage::Inspecting});
  nodes_[host].link->send(launch_.connected(host, opened.address));
}

void RunningJob::link_ended(size_t host, const LinkEnded& ended) {
  nodes_[host].state = LinkState::Ended;
  if (phase_ == Phase::Preparing) fail(ended.cause);
}

void RunningJob::from_agent(size_t host, const FromAgent& message) {
  Node& node = nodes_[host];
  node.silence = {};
  if (const auto* logged = std::get_if<RankLogged>(&message)) {
    sink_(LogLine{name_of(host), logged->rank, logged->line});
  } else if (const auto* ended = std::get_if<RanksEnded>(&message)) {
    node.ended_ranks = ended->count;
    node.link->close();
  } else if (phase_ != Phase::Stopping) {
    from_agent_at_work(host, message);
  }
}

void RunningJob::from_agent_at_work(size_t host, const FromAgent& message) {
  const auto downloading = [&](const DownloadProgress& download) {
    sink_(
        HostProgress{name_of(host), HostStage::Downloading, download.file, download.done_bytes, download.total_bytes});
  };
  std::visit(
      Overloaded{[&](const Inventory& inventory) { nodes_[host].link->send(launch_.inspected(host, inventory)); },
                 downloading, [&](const ModelFound& model) { model_found(host, model); },
                 [&](const Failure& failure) { fail(launch_.attribute(host, failure)); },
                 [&](const Published& entry) { broadcast(entry); },
                 [&](const RankStatuses& statuses) { observe(statuses); },
                 [&](const RankReported& reported) { from_rank(reported); }, [](const auto& /*others*/) {}},
      message);
}

void RunningJob::model_found(size_t host, const ModelFound& model) {
  sink_(HostProgress{name_of(host), HostStage::Prepared});
  std::optional<JobPlan> plan = launch_.found(host, model);
  if (!plan) return;
  sink_(JobPlanned{*plan, model.description});
  if (plan->misfit) {
    fail({ErrorKind::BadInput, *plan->misfit});
  } else if (launch_.order().goal == LaunchGoal::Plan) {
    stop();
  } else {
    start_ranks(std::move(*plan));
  }
}

void RunningJob::start_ranks(JobPlan plan) {
  const std::vector<StartRanks> orders = launch_.assign_ranks(plan);
  watch_ = std::make_unique<JobWatch>(std::move(plan), launch_.order().options.faults, requests_, sink_);
  phase_ = Phase::Starting;
  for (size_t host = 0; host < nodes_.size(); ++host) {
    nodes_[host].ranks = {orders[host].ranks.front().rank, orders[host].ranks.back().rank + 1};
    nodes_[host].link->send(orders[host]);
  }
}

void RunningJob::from_rank(const RankReported& reported) {
  const auto ready = [&](const RankReady& report) {
    const std::optional<RankReady> model = launch_.ready(watch().plan(), reported.rank, report);
    if (!model) return;
    phase_ = Phase::Ready;
    sink_(JobReady{*model});
    dispatch();
  };
  const auto failed = [&](const RequestFailed& failure) {
    failure.nonfinite_step ? watch().explain(failure) : requests_.accept(failure);
  };
  std::visit(Overloaded{ready, failed, [&](const DeviceSpeed& speed) { sink_(speed); },
                        [&](const StepTraced& trace) { sink_(trace); },
                        [&](const auto& progress) { requests_.accept(progress); }},
             reported.report);
}

void RunningJob::observe(const RankStatuses& statuses) {
  bool some_exited = false;
  for (const RankStatus& status : statuses.ranks) {
    watch().observe(status);
    some_exited = some_exited || status.exit;
    if (phase_ == Phase::Starting && status.exit && status.exit->failure) {
      const auto& [kind, message] = *status.exit->failure;
      throw Error(kind, fmt::format("Rank {} on {}: {}", status.rank, watch().plan().ranks[status.rank].host, message));
    }
  }
  if (some_exited && !watch().verdict()) review();
}

void RunningJob::dispatch() {
  if (phase_ != Phase::Ready) return;
  for (const Node& node : nodes_) {
    if (!node.ranks.contains(watch().plan().leader())) continue;
    for (const LeaderCommands& commands : requests_.take_unsent()) node.link->send(commands);
  }
}

void RunningJob::tick(std::chrono::milliseconds elapsed) {
  since_heartbeat_ += elapsed;
  if (since_heartbeat_ >= kHeartbeatInterval) {
    since_heartbeat_ = {};
    broadcast(Heartbeat{});
  }
  for (size_t host = 0; host < nodes_.size(); ++host) {
    if (nodes_[host].state != LinkState::Connecting) nodes_[host].silence += elapsed;
    check_silence(host);
  }
  if (phase_ == Phase::Starting || phase_ == Phase::Ready) review();
}

void RunningJob::check_silence(size_t host) {
  const Node& node = nodes_[host];
  if (phase_ == Phase::Stopping && node.silence > kSilenceWhileStopping) node.link->close();
  if (phase_ == Phase::Preparing && node.silence > kSilenceWhilePreparing) {
    fail({ErrorKind::Environment,
          fmt::format("The agent on {} has not answered for {} s. Check the host and its network.", name_of(host),
                      kSilenceWhilePreparing.count())});
  }
}

void RunningJob::review() {
  for (const Node& node : nodes_) watch().observe_link(node.ranks, node.silence, node.state == LinkState::Ended);
  watch().review();
}

void RunningJob::fail(Failure failure) {
  if (phase_ == Phase::Stopping) return;
  failure_ = std::move(failure);
  requests_.close(failure_);
  stop_hosts(false);
}

void RunningJob::stop() {
  std::optional<Failure> fault;
  if (watch_) {
    watch_->conclude();
    if (const auto& verdict = watch_->verdict()) fault = {ErrorKind::Fault, verdict->message};
  }
  requests_.close(fault);
  stop_hosts(phase_ == Phase::Ready && !fault);
}

void RunningJob::stop_hosts(bool patient) {
  phase_ = Phase::Stopping;
  broadcast(StopRanks{patient});
  for (const Node& node : nodes_) {
    if (node.ranks.empty()) node.link->close();
  }
}

void RunningJob::broadcast(const ToAgent& message) {
  for (const Node& node : nodes_) node.link->send(message);
}

JobWatch& RunningJob::watch() {
  if (!watch_) throw environment_error("An agent reports on ranks before any were started.");
  return *watch_;
}

std::optional<JobEnded> RunningJob::outcome() const {
  if (phase_ != Phase::Stopping) return std::nullopt;
  JobEnded ended{.failure = failure_};
  for (size_t host = 0; host < nodes_.size(); ++host) {
    const Node& node = nodes_[host];
    if (node.state != LinkState::Ended) return std::nullopt;
    ended.ended_ranks += node.ended_ranks.value_or(0);
    if (!node.ranks.empty() && !node.ended_ranks) ended.unreachable_hosts.push_back(name_of(host));
  }
  return ended;
}

}  // namespace lockstep
