#include <chrono>
#include <csignal>
#include <random>
#include <thread>

#include "engine/os/stream_ends.h"
#include "tests/job/recovery/verdicts.h"
#include "tests/support/scoped.h"
#include "tests/support/sshd.h"

namespace lockstep::test {
namespace {

using testing::HasSubstr;

class Faults : public CliTest {
 protected:
  /// Far more work than any test waits for. Returns once text is streaming.
  static std::unique_ptr<Program> start_long_job(const Arguments& options) {
    auto job = std::make_unique<Program>(
        on_fixture("generate", "llama",
                   "--prompt-ids 1,5 --ignore-eos --max-new-tokens 500 --num-return-sequences 1000") +
        options);
    EXPECT_TRUE(eventually([&] { return !job->out().empty(); })) << job->errors();
    return job;
  }

  Arguments ssh_hosts(bool namespaces = false) {
    cluster_ = std::make_unique<SshCluster>(
        SshClusterOptions{.environment = {{ProcessTag::kVariable, tag().value()}}, .namespaces = namespaces});
    return {"--hostfile", cluster_->write_hostfile(), "--ssh-config", cluster_->config_file(), "--stages", "1"};
  }

  const NamespaceNetwork* network() const { return cluster_->network(); }

  void TearDown() override { EXPECT_TRUE(tag().all_end()); }

 private:
  std::unique_ptr<SshCluster> cluster_;
};

TEST_F(Faults, PromptsRunTogetherFromStepZeroAndFinishedOnesAreKept) {
  // The second prompt ends at step 0, behind the first, which the crash cuts short.
  const Outcome outcome = run(on_fixture("generate", "llama",
                                         "--prompt-ids 1 --prompt-ids 1,2,3,4,5,6,7,8,9 --max-length 10 --ignore-eos "
                                         "--ranks 2 --json --inject rank=1,step=8,site=logits,fault=crash"));
  EXPECT_EQ(verdict_of(outcome).at("kind"), "exited");
  ASSERT_EQ(outcome.lines().size(), 2);
  EXPECT_EQ(outcome.lines()[0].at("prompt_tokens").size(), 9);
}

TEST_F(Faults, ARankFrozenOnAnSshHostIsNamedAndStopped) {
  const auto job = start_long_job(ssh_hosts() + words("--stall-grace 0"));
  ::kill(tag().node("rank 1"), SIGSTOP);
  const Outcome outcome = job->wait();
  EXPECT_EQ(outcome.code, 3);
  EXPECT_THAT(outcome.errors, HasSubstr("stalled: Rank 1 (node-b, CPU) is frozen"));
}

TEST_F(Faults, AStallThatClearsWithinItsGraceDoesNotEndTheJob) {
  const auto job = start_long_job(words("--ranks 2 --stall-grace 1000"));
  const int leader = tag().node("rank 0");
  ::kill(leader, SIGSTOP);
  EXPECT_TRUE(eventually_says(*job, "stalled: Rank 0"));
  ::kill(leader, SIGCONT);
  EXPECT_TRUE(eventually_says(*job, "moving again"));
  ::kill(job->id(), SIGTERM);
  EXPECT_EQ(job->wait().code, 128 + SIGTERM);
}

TEST_F(Faults, ARankStoppedOrKilledAtARandomMomentIsNamed) {
  const unsigned seed = std::random_device{}();
  SCOPED_TRACE(fmt::format("seed {}", seed));
  std::mt19937 random(seed);
  for (int rank = 0; rank < 4; ++rank) {
    for (const int blow : {SIGSTOP, SIGKILL}) {
      const auto job = start_long_job(words("--ranks 4 --stages 2 --stall-grace 0"));
      const int process = tag().node(fmt::format("rank {}", rank));
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 200'000));
      ::kill(process, blow);
      const Outcome outcome = job->wait();
      EXPECT_EQ(outcome.code, 3);
      EXPECT_THAT(
          outcome.errors,
          HasSubstr(blow == SIGSTOP ? fmt::format("stalled: Rank {} (localhost, CPU) is frozen", rank)
                                    : fmt::format("exited: Rank {} (localhost, CPU) was killed by SIGKILL", rank)));
      EXPECT_THAT(outcome.errors, HasSubstr("(step "));
      ASSERT_TRUE(tag().all_end());
    }
  }
}

TEST_F(Faults, ACutLinkIsNamedIsBlamedOnNoRankAndHasTheNetworksGrace) {
  const Arguments hosts = ssh_hosts(true);
  if (network() == nullptr) GTEST_SKIP() << "Network namespaces are not allowed here.";
  const auto job = start_long_job(hosts + words("--stall-limit 3 --stall-grace 2 --reconnect-grace 1000"));
  network()->cut(0, 1);
  // The probe takes longer than a stall may last.
  EXPECT_TRUE(eventually_says(*job, "node-a cannot reach node-b")) << job->errors();
  EXPECT_THAT(job->errors(), HasSubstr("lockstep: transport: "));
  EXPECT_THAT(job->errors(), HasSubstr("No single rank is implicated."));
  EXPECT_THAT(job->errors(), testing::Not(HasSubstr("lockstep: stalled")));
  network()->restore();
  EXPECT_TRUE(eventually_says(*job, "moving again")) << job->errors();
  ::kill(job->id(), SIGTERM);
  EXPECT_EQ(job->wait().code, 128 + SIGTERM);
}

TEST_F(Faults, ASuspendedControllerCostsOnlyARemoteJobAndNobodyIsBlamed) {
  const auto local = start_long_job(words("--reconnect-grace 0"));
  const int local_rank = tag().node("rank 0");
  ::kill(local->id(), SIGSTOP);
  const auto remote = start_long_job(ssh_hosts() + words("--reconnect-grace 0"));
  ::kill(remote->id(), SIGSTOP);
  ASSERT_TRUE(eventually([&] { return tag().nodes("rank").size() <= 1; }));

  ::kill(remote->id(), SIGCONT);
  const Outcome outcome = remote->wait();
  EXPECT_EQ(outcome.code, 3);
  EXPECT_THAT(outcome.errors, HasSubstr("ended its ranks, since it had not heard from the controller"));
  for (const char* blame : {"exited", "memory", "SSH"}) EXPECT_THAT(outcome.errors, testing::Not(HasSubstr(blame)));

  EXPECT_THAT(tag().nodes("rank"), testing::ElementsAre(local_rank));
  const size_t printed = local->out().size();
  ::kill(local->id(), SIGCONT);
  EXPECT_TRUE(eventually([&] { return local->out().size() > printed; }));
  ::kill(local->id(), SIGTERM);
  const Outcome survivor = local->wait();
  EXPECT_EQ(survivor.code, 128 + SIGTERM);
  EXPECT_THAT(survivor.errors, testing::Not(HasSubstr("unreachable")));
}

TEST_F(Faults, CtrlCStopsEverythingBeforeItReturns) {
  const auto job = start_long_job(words("--ranks 2"));
  ::kill(tag().node("rank 1"), SIGSTOP);
  ::kill(-job->id(), SIGINT);
  EXPECT_EQ(job->wait().code, 128 + SIGINT);
  EXPECT_THAT(tag().nodes(), testing::IsEmpty());
}

TEST_F(Faults, AKilledControllerLeavesNoRankHereOrOverSsh) {
  for (const Arguments& hosts : {words("--ranks 2"), ssh_hosts()}) {
    const auto job = start_long_job(hosts);
    ::kill(tag().node("rank 1"), SIGSTOP);
    ::kill(job->id(), SIGKILL);
    EXPECT_EQ(job->wait().code, -SIGKILL);
    EXPECT_TRUE(tag().all_end());
  }
}

TEST_F(Faults, AKilledAgentOrRelayLeavesNoRank) {
  for (const char* role : {"agent", "relay"}) {
    const auto job = start_long_job(words("--ranks 2"));
    ::kill(tag().node(role), SIGKILL);
    const Outcome outcome = job->wait();
    EXPECT_EQ(outcome.code, 3);
    EXPECT_THAT(outcome.errors, HasSubstr("unreachable: "));
    EXPECT_TRUE(tag().all_end());
  }
}

TEST_F(Faults, ADamagedReportEndsTheJobAndLeavesNoRank) {
  // It goes over the link of a follower, which has nothing else to say meanwhile.
  const auto script = folder().write("damage.sh", R"sh(
case "$*" in *" rank 1")
  (until [ -e "$0.now" ]; do sleep 0.05; done; echo '{"RankReported":7}' >&3) &
esac
exec "$@"
)sh");
  const ScopedVariable wrapper("LOCKSTEP_RANK_WRAPPER", "sh " + script.string());
  const auto job = start_long_job(words("--ranks 2 --verbose"));
  folder().write("damage.sh.now", "");
  const Outcome outcome = job->wait();
  EXPECT_EQ(outcome.code, 3);
  EXPECT_THAT(outcome.errors, HasSubstr("unreachable: The connection to localhost has ended."));
  EXPECT_THAT(outcome.errors, HasSubstr("A control message is damaged"));
}

TEST_F(Faults, AReaderThatLeavesStopsTheJob) {
  StreamEnds pipe = make_output_pipe();
  pipe.near.reset();
  const Outcome outcome = Program(on_fixture("generate", "llama", "--prompt-ids 1"), "", pipe.far.get()).wait();
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.errors, HasSubstr("Cannot write to standard output"));
}

}  // namespace
}  // namespace lockstep::test
