// A job whose attempts the test plays by hand.

#include "engine/job/job.h"

#include <filesystem>
#include <mutex>

#include <gmock/gmock.h>

#include "engine/diagnosis/incidents/incident.h"
#include "engine/job/recovery/crash_trial.h"
#include "engine/os/files.h"
#include "tests/diagnosis/verdicts/jobs.h"
#include "tests/support/event_log.h"
#include "tests/support/files.h"
#include "tests/support/processes.h"
#include "tests/support/scoped.h"

namespace lockstep::test {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

/// Ends when told to, and leaves all else to the test. `present` points to it meanwhile.
class Puppet final : public Attempt {
 public:
  Puppet(Queue<Command>& commands, Puppet*& present, AttemptSink sink)
      : report(std::move(sink)), commands_(commands), present_(present) {
    present_ = this;
  }
  ~Puppet() override { present_ = nullptr; }

  void handle(AttemptCommand command) override {
    if (std::holds_alternative<StopJob>(command)) {
      report(JobEnded{});
      return commands_.push(StopJob{});
    }
    commands_.push(RequestGroup{all_of_type<Request>(std::get<LeaderCommands>(command).commands)});
  }
  void tick(std::chrono::milliseconds /*elapsed*/, bool /*has_work*/) override {}

  const AttemptSink report;

 private:
  Queue<Command>& commands_;
  Puppet*& present_;
};

class PlayedJob : public testing::Test {
 protected:
  /// As the present attempt, if there is one by then.
  void play(AttemptEvent event) {
    tasks.load()->push([this, event = std::move(event)] {
      if (puppet != nullptr) puppet->report(event);
    });
  }

  void launch(FaultOptions faults = {}) {
    faults.incident_folder = folder.path();
    plan.context = 77;
    controller->send(LaunchJob{{.model = "some/model", .drill = Drill{}, .faults = faults}});
    become_ready();
    controller->send(Request{7, "a private prompt", {.sequences = 2}});
    seed = sent<RequestGroup>([](const auto& group) { return !group.requests.empty(); }).requests.at(0).options.seed;
    play(RequestAccepted{7});
    play(TokenGenerated{
        .request = 7, .sequence = 1, .text = "so far", .token = AnswerToken{42, -1, 9}, .prompt_tokens = {1, 2}});
    play(SequenceFinished{.request = 7, .sequence = 0});
  }

  JobOptions become_ready() {
    JobOptions options = sent<LaunchJob>().options;
    play(planned(plan));
    play(JobReady{});
    events.await<JobReady>();
    return options;
  }

  static JobPlanned planned(const JobPlan& job) {
    JobPlanned event{job};
    for (const RankPlan& rank : job.ranks) event.devices.push_back({rank.host, "", rank.device.index});
    return event;
  }

  /// Takes the request that is sent next, alone, and gives it a token.
  void pass_trial(RequestId request) {
    EXPECT_THAT(sent_ids(), testing::ElementsAre(request));
    play(TokenGenerated{.request = request, .sequence = 1, .token = AnswerToken{}});
  }

  void lose_rank(int rank) {
    play(Diagnosis{Verdict{.kind = VerdictKind::Exited, .ranks = {rank}, .message = "It is gone."}, true});
  }

  void stall(const std::string& message) { play(Diagnosis{Verdict{.ranks = {1}, .message = message}}); }

  template <typename Wanted>
  Wanted sent(const std::function<bool(const Wanted&)>& test = {}) {
    while (const std::optional<Command> command = commands.pop(std::chrono::minutes(2))) {
      const auto* wanted = std::get_if<Wanted>(&*command);
      if (wanted != nullptr && (!test || test(*wanted))) return *wanted;
    }
    throw environment_error("The awaited command has not come.");
  }

  std::vector<RequestId> sent_ids() {
    std::vector<RequestId> ids;
    for (const Request& request : sent<RequestGroup>().requests) ids.push_back(request.id);
    return ids;
  }

  ScopedVariable token{"hf_Token", "hf_not_for_files"};
  ScopedVariable setting{"NCCL_SOCKET_IFNAME", "eth7"};
  TempFolder folder;
  JobPlan plan = plan_of({4}, DeviceKind::Cpu, 2);
  std::optional<uint64_t> seed;
  EventLog events;
  Queue<Command> commands;
  std::atomic<TaskQueue*> tasks = nullptr;
  Puppet* puppet = nullptr;  ///< The job's thread's.
  std::mutex disk;           ///< A test that holds it has a slow one.
  std::unique_ptr<Controller> controller =
      start_controller({.start_attempt =
                            [this](LaunchJob order, TaskQueue& queue, AttemptSink sink) {
                              tasks = &queue;
                              commands.push(std::move(order));
                              return std::make_unique<Puppet>(commands, puppet, std::move(sink));
                            },
                        .sink = events.sink(),
                        .save =
                            [this](const Incident& incident, const std::filesystem::path& file) {
                              const std::lock_guard lock(disk);
                              save_incident(incident, file);
                            }});
};

TEST_F(PlayedJob, ALargeGroupOfRequestsGoesOnInPartsAndInOrder) {
  launch();
  RequestGroup group;
  for (RequestId id = 100; id < 110; ++id) group.requests.push_back({id, std::string(size_t{1} << 20, 'x')});
  controller->send(std::move(group));
  for (RequestId next = 100; next < 110; ++next) {
    ASSERT_THAT(sent_ids(), testing::ElementsAre(next));
    play(RequestAccepted{next});
  }
}

TEST_F(PlayedJob, AStallBeyondItsGraceIsOverdueAndMayStillClear) {
  launch({.stall_grace_seconds = 0.3});
  stall("It stands.");
  const JobStatus stalled = events.await_verdict();
  EXPECT_EQ(stalled.condition, JobCondition::Stalled);
  EXPECT_EQ(stalled.grace.value().seconds, 0.3);
  EXPECT_EQ(events.await<JobStatus>().condition, JobCondition::Overdue);
  stall("It still stands.");
  EXPECT_EQ(events.await<JobStatus>().condition, JobCondition::Overdue);
  play(Diagnosis{});
  EXPECT_EQ(events.await<JobStatus>().condition, JobCondition::Sound);
  play(TokenGenerated{.request = 7, .sequence = 1, .text = "goes on"});
  EXPECT_EQ(events.await<TokenGenerated>().text, "goes on");
}

TEST_F(PlayedJob, KeepsRequestsThroughACrashForARestartByHand) {
  launch();
  lose_rank(3);
  EXPECT_TRUE(events.await_verdict().failed());
  controller->send(Request{3, "a later one"});
  controller->send(RestartJob{});
  const JobOptions options = become_ready();
  EXPECT_FALSE(options.drill);
  EXPECT_THAT(options.avoided, IsEmpty());
  EXPECT_EQ(options.plan.context, 77);

  const std::vector<Request> resent = sent<RequestGroup>().requests;
  ASSERT_EQ(resent.size(), 2);
  EXPECT_TRUE(seed);
  EXPECT_EQ(resent[0].options.seed, seed);
  EXPECT_THAT(std::get<std::vector<TokenId>>(resent[0].prompt), testing::ElementsAre(1, 2))
      << "A template may hold the date.";
  ASSERT_EQ(resent[0].begun.size(), 1);
  EXPECT_EQ(resent[0].begun[0].sequence, 1);
  EXPECT_EQ(resent[0].begun[0].answer.at(0).token, 42);
  EXPECT_EQ(resent[1].id, 3);
  EXPECT_EQ(events.seen<JobRestarting>().size(), 1);
  EXPECT_THAT(events.seen<RequestFailed>(), IsEmpty());
  EXPECT_THAT(events.seen<JobEnded>(), IsEmpty());
}

TEST_F(PlayedJob, FailsThemWithTheVerdictIfTheJobIsStoppedInstead) {
  launch();
  lose_rank(3);
  events.await_verdict();
  controller->send(StopJob{});
  events.await<JobEnded>();
  ASSERT_EQ(events.seen<RequestFailed>().size(), 1);
  EXPECT_EQ(events.seen<RequestFailed>()[0].failure.message, "It is gone.");
  EXPECT_EQ(events.seen<RequestFailed>()[0].failure.kind, ErrorKind::Fault);
}

TEST_F(PlayedJob, ARequestCancelledOnAStalledJobIsNotCarriedOn) {
  launch();
  stall("It stands.");
  events.await_verdict();
  controller->send(CancelRequest{7});
  controller->send(RestartJob{});
  const auto end = events.await<SequenceFinished>();
  EXPECT_EQ(end.reason, FinishReason::Cancelled);
  EXPECT_EQ(end.text, "so far");
  become_ready();
  controller->send(Request{8, "the next"});
  EXPECT_THAT(sent_ids(), testing::ElementsAre(8));
}

TEST_F(PlayedJob, RecoversWithoutADeviceAtItsSecondFaultUntilTheAttemptsAreUsedUp) {
  launch({.recover = true, .restart_limit = 2, .stall_grace_seconds = 0});
  lose_rank(3);
  EXPECT_FALSE(events.await_verdict().failed());
  EXPECT_THAT(become_ready().avoided, IsEmpty());
  lose_rank(3);
  EXPECT_EQ(events.await<JobRestarting>().attempt, 2);
  EXPECT_THAT(become_ready().avoided, testing::ElementsAre(AvoidedDevice{"node-b", "", 1}));
  stall("It stands again.");
  const auto last = events.await<JobStatus>([](const auto& change) { return change.failed(); });
  EXPECT_THAT(last.verdict.value().evidence, Contains(HasSubstr("restarted 2 times")));
  EXPECT_EQ(load_incident(last.incident.value()).history.size(), 3);
}

TEST_F(PlayedJob, ARequestThatCrashesRanksFailsAloneAtItsSecondCrash) {
  launch({.recover = true, .restart_limit = 1});
  controller->send(RequestGroup{{{8, "poison"}, {9, "behind it"}}});
  sent<RequestGroup>();
  lose_rank(3);
  events.await<JobRestarting>();
  controller->send(Request{10, "later"});
  become_ready();
  for (const RequestId request : {CrashTrial::kCanary, RequestId{7}}) pass_trial(request);
  EXPECT_THAT(sent_ids(), testing::ElementsAre(8));
  lose_rank(3);
  const auto failed = events.await<RequestFailed>();
  EXPECT_EQ(failed.request, 8);
  EXPECT_EQ(failed.failure.code, ErrorCode::CrashesRanks);
  EXPECT_THAT(failed.failure.message, HasSubstr("crashed a rank twice. It is gone."));

  EXPECT_THAT(become_ready().avoided, IsEmpty());
  for (const RequestId request : {CrashTrial::kCanary, RequestId{7}, RequestId{9}}) pass_trial(request);
  EXPECT_EQ(sent<RequestGroup>().requests.at(0).id, 10);
  EXPECT_EQ(events.seen<RequestFailed>().size(), 1);
  for (const auto& each : events.seen<TokenGenerated>()) EXPECT_EQ(each.request, 7);
}

TEST_F(PlayedJob, TokensDoNotWaitForAnIncidentFileButAllElseDoes) {
  launch();
  events.await<SequenceFinished>();
  {
    const std::lock_guard slow(disk);
    play(Diagnosis{Verdict{.kind = VerdictKind::NonFinite}});
    play(LogLine{.text = "after it"});
    controller->send(StopJob{});
    play(TokenGenerated{.request = 7, .sequence = 1, .text = "goes on"});
    EXPECT_EQ(events.await<TokenGenerated>().text, "goes on");
    EXPECT_THAT(events.seen<RequestVerdict>(), IsEmpty());
    EXPECT_THAT(events.seen<LogLine>(), IsEmpty());
    EXPECT_FALSE(commands.pop()) << "Nothing is stopped before the file is written.";
  }
  EXPECT_TRUE(std::filesystem::exists(events.await<RequestVerdict>().incident.value()));
  events.await<LogLine>();
  events.await<JobEnded>();
}

TEST_F(PlayedJob, AFailedRestartTriesAllDevicesAndThenLosesNothing) {
  launch();
  lose_rank(3);
  events.await_verdict();
  controller->send(RestartJob{.without_suspects = true});
  EXPECT_EQ(sent<LaunchJob>().options.avoided.size(), 1);
  play(JobEnded{.failure = Failure{ErrorKind::BadInput, "It does not fit."}});
  EXPECT_THAT(sent<LaunchJob>().options.avoided, IsEmpty());
  play(JobEnded{.failure = Failure{ErrorKind::Environment, "No route."}});
  const auto again = events.await_verdict();
  EXPECT_TRUE(again.failed());
  EXPECT_EQ(again.verdict.value().message, "It is gone. The restart failed: No route.");
  controller->send(RestartJob{});
  become_ready();
  EXPECT_EQ(sent<RequestGroup>().requests.size(), 1);
}

TEST_F(PlayedJob, SuspectsAreLeftOutOnceThoughAFailedRestartHadFewerRanks) {
  launch();
  lose_rank(3);
  events.await_verdict();
  controller->send(RestartJob{.without_suspects = true});
  sent<LaunchJob>();
  play(planned(plan_of({3}, DeviceKind::Cpu, 2)));
  play(JobEnded{.failure = Failure{ErrorKind::Environment, "Out of memory."}});
  events.await_verdict();
  controller->send(RestartJob{.without_suspects = true});
  EXPECT_EQ(sent<LaunchJob>().options.avoided.size(), 1);
}

TEST_F(PlayedJob, ARequestThatCrossesTheJobsEndFailsOnce) {
  launch();
  play(JobEnded{.failure = Failure{ErrorKind::Environment, "The agent failed."}});
  play(RequestFailed{7, {ErrorKind::Environment, "No job is running."}});
  controller->send(Request{8, "too late"});
  events.await<RequestFailed>([](const auto& failed) { return failed.request == 8; });
  ASSERT_EQ(events.seen<RequestFailed>().size(), 2);
  EXPECT_EQ(events.seen<RequestFailed>()[0].failure.message, "The agent failed.");
}

TEST_F(PlayedJob, FilesAreBoundedAndTheLastFaultAlwaysHasOne) {
  launch();
  for (int round = 0; round < 52; ++round) {
    play(Diagnosis{Verdict{.kind = VerdictKind::Slow, .ranks = {1}}});
    stall("It passes.");
  }
  play(Diagnosis{});
  stall("It stays.");
  const auto last = events.await<JobStatus>(
      [](const auto& change) { return change.verdict && change.verdict->message == "It stays."; });
  ASSERT_TRUE(last.incident);
  EXPECT_EQ(load_incident(last.incident.value()).verdict.message, "It stays.");
  EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(folder.path())), 100);
}

TEST_F(PlayedJob, AStallThatClearsKeepsItsOneFileWithoutSecretsOrPrompts) {
  launch();
  play(LogLine{"node-a", 1, "token hf_not_for_files refused"});
  stall("For 2 s.");
  const std::string file = events.await_verdict().incident.value();
  EXPECT_EQ(load_incident(file).verdict.message, "For 2 s.");
  stall("For 3 s.");
  EXPECT_EQ(events.await_verdict().incident, file);
  play(Diagnosis{});
  EXPECT_FALSE(events.await<JobStatus>().verdict);
  const std::string report = report_text(load_incident(file));
  for (const char* part : {"For 3 s. It cleared", "token [secret] refused", "NCCL_SOCKET_IFNAME=eth7", "some/model"}) {
    EXPECT_THAT(report, HasSubstr(part));
  }
  for (const char* part : {"hf_not", "private", "so far"}) EXPECT_THAT(read_file(file), testing::Not(HasSubstr(part)));
  EXPECT_EQ(std::filesystem::status(file).permissions(), std::filesystem::perms(0600));
}

TEST_F(PlayedJob, AHostsOwnSettingsAreListedAndItsSecretsAreNot) {
  JobOptions options{.faults = {.incident_folder = folder.path()}};
  options.hosts = {{.name = "node-a", .environment = {{"NCCL_ALGO", "Ring"}, {"HUB_TOKEN", "only_for_the_host"}}}};
  controller->send(LaunchJob{options});
  become_ready();
  play(LogLine{"node-a", 1, "token only_for_the_host refused"});
  lose_rank(1);
  EXPECT_THAT(report_text(load_incident(events.await_verdict().incident.value())),
              testing::AllOf(HasSubstr("NCCL_ALGO=Ring"), HasSubstr("token [secret] refused")));
}

TEST_F(PlayedJob, NoPartOfAnIncidentOrALogHoldsAPasswordFromInsideAVariable) {
  const ScopedVariable address("NCCL_PLUGIN_STORE", "redis://ann:swordfish@store:6379");
  launch({.keeps_prompts = true});
  controller->send(Request{8, std::vector<ChatMessage>{{"user", "Is swordfish safe?"}}});
  play(HostSurveyed{"node-a", {.software = {"built with swordfish"}}});
  play(LogLine{"node-a", 1, "swordfish was refused"});
  EXPECT_EQ(events.await<LogLine>().text, "[secret] was refused");
  play(Diagnosis{.verdict = Verdict{.message = "swordfish", .evidence = {"swordfish"}},
                 .basis = JobObservation{{{RankStatus{.stack = {"f(swordfish)"}, .awaited_file = "swordfish"}}}}});
  const auto change = events.await_verdict();
  EXPECT_EQ(change.verdict.value().message, "[secret]");
  EXPECT_THAT(read_file(change.incident.value()),
              testing::AllOf(HasSubstr("redis://[secret]@store:6379"), testing::Not(HasSubstr("swordfish"))));
}

TEST_F(PlayedJob, TheReasonForLeavingADeviceOutHoldsNoSecret) {
  launch();
  play(Diagnosis{Verdict{.kind = VerdictKind::Exited, .ranks = {3}, .message = "hf_not_for_files was refused"}, true});
  events.await_verdict();
  controller->send(RestartJob{.without_suspects = true});
  sent<LaunchJob>();
  play(planned(plan));
  play(JobReady{});
  EXPECT_EQ(events.await<JobReady>().left_out.at(0).reason, "[secret] was refused");
}

TEST_F(PlayedJob, KeepsPromptsWhenAsked) {
  launch({.keeps_prompts = true});
  lose_rank(0);
  EXPECT_THAT(read_file(events.await_verdict().incident.value()), HasSubstr("a private prompt"));
}

TEST_F(PlayedJob, AVerdictArrivesEvenIfItsFileCannotBeWritten) {
  launch();
  std::filesystem::remove(folder.path());
  write_file_atomically(folder.path(), "no folder");
  lose_rank(0);
  const auto change = events.await_verdict();
  EXPECT_FALSE(change.incident);
  EXPECT_THAT(change.verdict.value().evidence, Contains(HasSubstr("There is no incident file")));
}

}  // namespace
}  // namespace lockstep::test
