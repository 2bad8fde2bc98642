#pragma once

#include <chrono>
#include <deque>
#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "engine/job/clocks.h"
#include "engine/job/host_link.h"
#include "engine/job/job_watch.h"
#include "engine/job/launch/preparation.h"
#include "engine/job/request_book.h"

namespace lockstep {

/// One job from its launch to its end. It routes between the hosts, the Preparation, the RequestBook and the JobWatch,
/// and stops the hosts. One thread calls it, and no call waits.
class RunningJob {
 public:
  /// Called from the links' threads, with what the job's own thread must then pass to handle().
  using HostEventSink = std::function<void(size_t host, HostEvent)>;

  /// Starts connecting. Bad options or a bad hostfile are thrown.
  RunningJob(LaunchJob order, const std::filesystem::path& node_program, std::shared_ptr<LoginMemory> memory,
             EventSink sink, const HostEventSink& host_events);

  void handle(size_t host, const HostEvent& event);
  void answer(const AnswerHostKey& answer);
  void answer(const AnswerSecret& answer);
  void list_folder(const ListFolder& request);
  void stop();

  /// Takes the user's commands for the leader. Call dispatch() afterwards.
  RequestBook& requests() { return requests_; }
  void dispatch();

  /// Call it about ten times a second, with the time since the last call.
  void tick(std::chrono::milliseconds elapsed);

  /// Nothing until every link has ended.
  std::optional<JobEnded> outcome() const;

 private:
  enum class Phase : uint8_t { Preparing, Starting, Ready, Stopping };
  enum class LinkState : uint8_t { Connecting, Open, Ended };
  struct Node {
    std::unique_ptr<HostLink> link;
    LinkState state = LinkState::Connecting;
    std::chrono::milliseconds silence{};
    Range ranks;
    std::optional<int> ended_ranks;  ///< Its agent's word that they are all gone.
  };
  struct Question {
    size_t host;
    Event event;
    bool withdrawn = false;
  };

  void ask(size_t host, Event question);
  void withdraw_questions(size_t host);
  void pass_answer(const std::optional<std::string>& answer);
  void link_opened(size_t host, const LinkOpened& opened);
  void link_ended(size_t host, const LinkEnded& ended);
  void from_agent(size_t host, const FromAgent& message);
  void from_agent_at_work(size_t host, const FromAgent& message);
  void rank_joined(const RankJoined& joined);
  void from_rank(const RankReported& reported);
  void observe(const RankStatuses& statuses);
  void proceed();
  void start_ranks(JobPlan plan);
  void agent_quit(size_t host, const AgentQuit& quit);
  void check_suspension();
  void check_silence(size_t host);
  std::chrono::duration<double> silence_limit() const;
  void review();
  void probe_transport(std::chrono::milliseconds elapsed);
  void fail(const std::exception& error);
  void fail(Failure failure);
  void stop_hosts(bool patient);
  void broadcast(const ToAgent& message);
  JobWatch& watch();
  const std::string& name_of(size_t host) const { return launch_.hosts()[host].name; }

  EventSink sink_;
  Launch launch_;
  RequestBook requests_;
  std::unique_ptr<JobWatch> watch_;  ///< From the moment that ranks start.
  Phase phase_ = Phase::Preparing;
  JobEnded ending_;  ///< Why the launch failed.
  double last_tick_seconds_ = boot_seconds();
  std::chrono::milliseconds since_heartbeat_{};
  std::deque<Question> questions_;  ///< The first has been put to the user.
  bool refused_ = false;            ///< An answer has doomed the launch.
  std::vector<Node> nodes_;
  std::unique_ptr<Preparation> preparation_;  ///< Uses the nodes' links.
  std::optional<PairProbe> probe_;
  std::chrono::milliseconds until_probe_{};
};

}  // namespace lockstep
