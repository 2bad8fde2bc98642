#include "engine/job/controller.h"

#include <csignal>
#include <thread>

#include <gmock/gmock.h>

#include "engine/base/queue.h"
#include "engine/cluster/protocol/framing.h"
#include "engine/os/files.h"
#include "tests/support/files.h"
#include "tests/support/processes.h"
#include "tests/support/scoped.h"
#include "tests/support/sshd.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

JobOptions llama(int ranks) { return {.model = test::fixture("llama"), .ranks = ranks, .device = DeviceKind::Cpu}; }

Request request(RequestId id, int tokens = 8, int sequences = 1) {
  return {id, "The ferry l", {.max_new_tokens = tokens, .sequences = sequences, .ignore_eos = true}};
}

/// Far more work than any test waits for.
Request long_request(RequestId id) { return request(id, 500, 1000); }

class ControllerTest : public testing::Test {
 protected:
  void send(Command command) { controller_->send(std::move(command)); }

  void launch(const JobOptions& options) {
    send(LaunchJob{options});
    await<JobReady>();
  }

  template <typename T>
  T await(const std::function<bool(const T&)>& accepts = [](const T&) { return true; }) {
    const auto deadline = std::chrono::steady_clock::now() + 2min;
    while (std::chrono::steady_clock::now() < deadline) {
      const std::optional<Event> event = events_.pop(1s);
      if (!event) continue;
      if (const auto* wanted = std::get_if<T>(&*event); wanted && accepts(*wanted)) return *wanted;
      if (const auto* ended = std::get_if<JobEnded>(&*event)) {
        throw environment_error("The job ended: {}", ended->failure.value_or(Failure{}).message);
      }
    }
    throw environment_error("The event never came.");
  }

  JobStatus await_verdict(VerdictKind kind) {
    return await<JobStatus>([&](const auto& change) { return change.verdict && change.verdict->kind == kind; });
  }

  JobEnded stop() {
    send(StopJob{});
    JobEnded ended = await<JobEnded>();
    EXPECT_TRUE(tag().all_end());
    return ended;
  }

  void restart(const std::filesystem::path& node_program) {
    controller_.reset();
    controller_ = start_controller(node_program, [this](Event event) { events_.push(std::move(event)); });
  }

  void SetUp() override { restart(test::program("lockstep-node")); }

  const test::ProcessTag& tag() const { return tag_; }

 private:
  test::ProcessTag tag_;
  test::TempFolder state_folder_;
  test::ScopedVariable state_{"XDG_STATE_HOME", state_folder_.path()};
  Queue<Event> events_;
  std::unique_ptr<Controller> controller_;
};

TEST_F(ControllerTest, RunsOneJobAfterAnother) {
  std::vector<uint64_t> digests;
  for (const int ranks : {2, 1}) {
    send(LaunchJob{llama(ranks)});
    send(request(1));
    EXPECT_EQ(await<HostProgress>().host, "localhost");
    EXPECT_EQ(await<JobPlanned>().plan.ranks.size(), ranks);
    EXPECT_TRUE(await<JobReady>().model.has_chat_template);
    digests.push_back(await<SequenceFinished>().logits_digest);
    await<Telemetry>([&](const Telemetry& telemetry) {
      const RankStatus& last = telemetry.ranks.back();
      return last.rank == ranks - 1 && last.memory && !last.recorder.records.empty() &&
             last.recorder.records.back().step == 7;
    });
    const JobEnded ended = stop();
    EXPECT_FALSE(ended.failure);
    EXPECT_EQ(ended.ended_ranks, ranks);
    EXPECT_THAT(ended.unreachable_hosts, IsEmpty());
  }
  EXPECT_EQ(digests[0], digests[1]);
}

TEST_F(ControllerTest, RefusesBadRequestsAndCarriesOn) {
  send(request(1));
  EXPECT_THAT(await<RequestFailed>().failure.message, HasSubstr("No job is running"));
  launch(llama(1));
  const auto refusal = [&](const Request& bad) {
    send(bad);
    const Failure failure = await<RequestFailed>().failure;
    EXPECT_EQ(failure.kind, ErrorKind::BadInput);
    return failure.message;
  };
  EXPECT_THAT(refusal({2, "caf\xE9"}), HasSubstr("UTF-8"));
  EXPECT_THAT(refusal({3, std::string(kMaxFrameBytes, 'x')}), HasSubstr("too long"));
  EXPECT_THAT(refusal(request(4, 8, 0)), HasSubstr("num-return-sequences"));
  send(request(5));
  EXPECT_EQ(await<SequenceFinished>().tokens.size(), 8);
}

TEST_F(ControllerTest, CancelsWaitingAndRunningRequests) {
  const auto cancelled = [](const SequenceFinished& result) { return result.reason == FinishReason::Cancelled; };
  send(LaunchJob{llama(2)});
  send(long_request(1));
  send(CancelRequest{1});
  EXPECT_EQ(await<SequenceFinished>(cancelled).request, 1);

  send(long_request(2));
  await<TokenGenerated>([](const TokenGenerated& token) { return token.request == 2; });
  send(CancelRequest{2});
  send(request(3));
  await<SequenceFinished>([&](const SequenceFinished& result) { return result.request == 2 && cancelled(result); });
  EXPECT_EQ(await<SequenceFinished>([](const SequenceFinished& result) { return result.request == 3; }).tokens.size(),
            8);
}

TEST_F(ControllerTest, StoppingEndsOpenRequestsFirst) {
  launch(llama(2));
  send(long_request(1));
  await<TokenGenerated>();
  send(StopJob{});
  await<SequenceFinished>(
      [](const auto& result) { return result.sequence == 999 && result.reason == FinishReason::Cancelled; });
  EXPECT_EQ(await<JobEnded>().ended_ranks, 2);
}

TEST_F(ControllerTest, ALaunchCanBeCancelledAtAnyMoment) {
  for (const auto delay : {0ms, 2ms, 5ms, 10ms, 20ms, 40ms, 80ms, 160ms}) {
    send(LaunchJob{llama(3)});
    std::this_thread::sleep_for(delay);
    EXPECT_FALSE(stop().failure);
  }
}

TEST_F(ControllerTest, DestroyingItEndsTheJob) {
  launch(llama(2));
  restart("unused");
  EXPECT_THAT(tag().nodes(), IsEmpty());
}

TEST_F(ControllerTest, NamesAFrozenRankAndClearsWhenItMovesAgain) {
  launch(llama(3));
  const int frozen = tag().node("rank 1");
  ::kill(frozen, SIGSTOP);
  send(request(1));
  const JobStatus change =
      await<JobStatus>([](const JobStatus& each) { return each.verdict && each.verdict->ranks == std::vector{1}; });
  EXPECT_EQ(change.verdict.value().kind, VerdictKind::Stalled);
  EXPECT_FALSE(change.failed());

  ::kill(frozen, SIGCONT);
  EXPECT_EQ(await<SequenceFinished>().tokens.size(), 8);
  send(request(2));
  EXPECT_EQ(await<SequenceFinished>().request, 2);
}

TEST_F(ControllerTest, AKilledRankFailsOpenAndLaterRequestsOnceTheJobIsStopped) {
  launch(llama(2));
  send(long_request(1));
  await<TokenGenerated>();
  ::kill(tag().node("rank 1"), SIGKILL);
  const JobStatus change = await_verdict(VerdictKind::Exited);
  EXPECT_TRUE(change.failed());
  EXPECT_THAT(change.verdict.value().ranks, ElementsAre(1));
  send(request(2));
  EXPECT_EQ(tag().nodes("rank 0").size(), 1) << "The job is kept for inspection.";
  send(StopJob{});
  EXPECT_EQ(await<RequestFailed>().failure.kind, ErrorKind::Fault);
  EXPECT_THAT(await<RequestFailed>().failure.message, HasSubstr("SIGKILL"));
  EXPECT_EQ(await<JobEnded>().ended_ranks, 2);
  EXPECT_TRUE(tag().all_end());
}

TEST_F(ControllerTest, NaNFailsOnlyItsRequest) {
  JobOptions options = llama(2);
  options.drill = parse_drill("rank=1,step=2,site=layer.1.mlp.hidden,fault=nan");
  launch(options);
  send(request(1));
  EXPECT_EQ(await<RequestVerdict>().verdict.kind, VerdictKind::NonFinite);
  EXPECT_THAT(await<RequestFailed>().failure.message, HasSubstr("layer 1"));
  send(request(2));
  EXPECT_EQ(await<SequenceFinished>().request, 2);
}

TEST_F(ControllerTest, NoRankOutlivesAKilledAgentEvenIfFrozen) {
  launch(llama(2));
  ::kill(tag().node("rank 0"), SIGSTOP);
  ::kill(tag().node("agent"), SIGKILL);
  EXPECT_TRUE(await_verdict(VerdictKind::Unreachable).failed());
  EXPECT_TRUE(tag().all_end());
  EXPECT_THAT(stop().unreachable_hosts, ElementsAre("localhost"));
}

TEST_F(ControllerTest, AFrozenAgentIsNamedAndStillStopped) {
  launch(llama(2));
  ::kill(tag().node("agent"), SIGSTOP);
  EXPECT_FALSE(await_verdict(VerdictKind::Unreachable).failed());
  EXPECT_THAT(stop().unreachable_hosts, ElementsAre("localhost"));
}

TEST_F(ControllerTest, AGreetingGoesToTheLogAndAnEarlyEndIsExplained) {
  const test::TempFolder folder;
  const auto run_script = [&](const std::string& name, const std::string& script) {
    std::filesystem::permissions(folder.write(name, "#!/bin/sh\n" + script), std::filesystem::perms::owner_all);
    restart(folder.path() / name);
    send(LaunchJob{llama(1)});
  };
  run_script("broken", "echo 'a library is missing' >&2; exit 7");
  EXPECT_THAT(await<JobEnded>().failure.value().message, HasSubstr("a library is missing"));

  run_script("greeter", fmt::format("printf Welcome; exec '{}' \"$@\"", test::program("lockstep-node").string()));
  EXPECT_EQ(await<LogLine>().text, "Welcome");
  await<JobReady>();
}

TEST_F(ControllerTest, AsksAboutEachUnknownHostKey) {
  const test::SshCluster cluster({.environment = {{test::ProcessTag::kVariable, tag().value()}}});
  write_file_atomically(cluster.known_hosts_file(), "");
  const JobOptions options{.model = test::fixture("llama"),
                           .hostfile = cluster.write_hostfile(),
                           .device = DeviceKind::Cpu,
                           .ssh_config = cluster.config_file()};
  send(LaunchJob{options});
  send(AnswerHostKey{await<HostKeyQuestion>().key.host, false});
  EXPECT_THAT(await<JobEnded>().failure.value().message, HasSubstr("is not known"));

  send(LaunchJob{options});
  await<HostKeyQuestion>();
  EXPECT_FALSE(stop().failure);

  send(LaunchJob{options});
  for (int host = 0; host < 2; ++host) send(AnswerHostKey{await<HostKeyQuestion>().key.host, true});
  await<JobReady>();
  EXPECT_EQ(stop().ended_ranks, 2);
}

}  // namespace
}  // namespace lockstep
