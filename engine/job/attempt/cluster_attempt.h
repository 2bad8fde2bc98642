#pragma once

#include <chrono>
#include <deque>
#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "engine/job/attempt/attempt.h"
#include "engine/job/attempt/host_link.h"
#include "engine/job/attempt/rank_watch.h"
#include "engine/job/clocks.h"
#include "engine/job/launch/preparation.h"

namespace lockstep {

/// An Attempt on the job's hosts. It routes between their links, the Preparation and the RankWatch.
class ClusterAttempt final : public Attempt {
 public:
  /// Starts connecting. Bad options or a bad hostfile are thrown.
  ClusterAttempt(LaunchJob order, const std::filesystem::path& node_program, std::shared_ptr<LoginMemory> memory,
                 TaskQueue& tasks, AttemptSink sink);

  void handle(AttemptCommand command) override;
  void tick(std::chrono::milliseconds elapsed, bool has_work) override;

 private:
  enum class Phase : uint8_t { Preparing, Starting, Ready, Stopping, Ended };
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

  void from_host(size_t host, const HostEvent& event);
  void answer(const AnswerHostKey& answer);
  void answer(const AnswerSecret& answer);
  void list_folder(const ListFolder& request);
  void send_to_leader(LeaderCommands commands);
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
  void stop();
  void stop_hosts(bool patient);
  void end_if_stopped();
  void broadcast(const ToAgent& message);
  RankWatch& watch();
  const std::string& name_of(size_t host) const { return launch_.hosts()[host].name; }

  AttemptSink sink_;
  TaskScope scope_;
  Launch launch_;
  std::unique_ptr<RankWatch> watch_;  ///< From the moment that ranks start.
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
