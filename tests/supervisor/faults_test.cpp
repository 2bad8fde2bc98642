#include <array>
#include <csignal>

#include "engine/agent/connection.h"
#include "tests/support/program.h"
#include "tests/support/sshd.h"

namespace lockstep::test {
namespace {

using testing::HasSubstr;

// A loaded machine can hold a healthy rank up for a moment, so a stall must last a little to count.
constexpr const char* kShortGrace = " --stall-grace 2 ";

Json verdict_of(const Outcome& outcome) {
  EXPECT_EQ(outcome.code, 3) << outcome.errors;
  const std::vector<Json> lines = outcome.lines();
  return lines.at(lines.size() - 1).at("verdict");
}

struct DrillCase {
  std::string fault;
  std::string verdict;
  std::string split;
  int rank;
  int step;
  std::string site;

  friend std::ostream& operator<<(std::ostream& out, const DrillCase& drill) {
    return out << drill.fault << " of rank " << drill.rank << " at " << drill.site << " with " << drill.split;
  }
};

std::vector<DrillCase> drill_cases() {
  std::vector<DrillCase> cases;
  for (const auto& [fault, verdict] : std::array<std::pair<std::string, std::string>, 4>{
           {{"stall", "stalled"}, {"crash", "exited"}, {"corrupt", "diverged"}, {"nan", "nonfinite"}}}) {
    cases.push_back({fault, verdict, "--ranks 2", 0, 0, "layer.0.attention.heads"});
    cases.push_back({fault, verdict, "--ranks 3", 1, 3, "layer.1.mlp.output"});
    cases.push_back({fault, verdict, "--ranks 4 --stages 2", 3, 5, "logits"});
    if (fault != "corrupt") cases.push_back({fault, verdict, "--ranks 1", 0, 2, "layer.3.mlp.hidden"});
    cases.push_back({fault, verdict, "--ranks 2 --stages 2", fault == "nan" ? 0 : 1, 1, "stage.1.input"});
  }
  cases.push_back({"nan", "nonfinite", "--ranks 2", 0, 0, "layer.3.mlp.output"});
  cases.push_back({"nan", "nonfinite", "--ranks 4 --stages 2 --step-tokens 1", 0, 0, "layer.0.mlp.output"});
  return cases;
}

class Drills : public CliTest, public testing::WithParamInterface<DrillCase> {};

INSTANTIATE_TEST_SUITE_P(All, Drills, testing::ValuesIn(drill_cases()));

TEST_P(Drills, AreNamedWithTheirRankStepAndSite) {
  const DrillCase& drill = GetParam();
  const Outcome outcome = run(on_fixture(
      "generate", "llama",
      fmt::format("{} {} --prompt-ids 1,5,9 --ignore-eos --json --inject rank={},step={},site={},fault={}", drill.split,
                  drill.fault == "stall" ? kShortGrace : "", drill.rank, drill.step, drill.site, drill.fault)));
  const Json verdict = verdict_of(outcome);
  EXPECT_EQ(outcome.lines().size(), 1);
  EXPECT_EQ(verdict.at("kind"), drill.verdict);
  EXPECT_EQ(verdict.at("ranks"), Json::array({drill.rank}));
  EXPECT_EQ(verdict.at("step"), drill.step);
  EXPECT_EQ(verdict.at("site"), drill.site);
  EXPECT_THAT(outcome.errors, HasSubstr(fmt::format("lockstep: {}: ", drill.verdict)));
}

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

  Arguments ssh_hosts() {
    cluster_ = std::make_unique<SshCluster>(SshClusterOptions{.environment = {{ProcessTag::kVariable, tag().value()}}});
    return {"--hostfile", cluster_->write_hostfile(), "--ssh-config", cluster_->config_file(), "--stages", "1"};
  }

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
  const auto job = start_long_job(ssh_hosts() + words(kShortGrace));
  ::kill(tag().node("rank 1"), SIGSTOP);
  const Outcome outcome = job->wait();
  EXPECT_EQ(outcome.code, 3);
  EXPECT_THAT(outcome.errors, HasSubstr("stalled: Rank 1 (node-b, CPU) is frozen"));
}

TEST_F(Faults, AStallThatClearsWithinItsGraceDoesNotEndTheJob) {
  const auto job = start_long_job(words("--ranks 2 --stall-grace 1000"));
  const int leader = tag().node("rank 0");
  ::kill(leader, SIGSTOP);
  EXPECT_TRUE(eventually([&] { return job->errors().find("stalled: Rank 0") != std::string::npos; }));
  ::kill(leader, SIGCONT);
  EXPECT_TRUE(eventually([&] { return job->errors().find("moving again") != std::string::npos; }));
  ::kill(job->id(), SIGTERM);
  EXPECT_EQ(job->wait().code, 128 + SIGTERM);
}

TEST_F(Faults, AKilledRankIsNamed) {
  const auto job = start_long_job(words("--ranks 3"));
  ::kill(tag().node("rank 2"), SIGKILL);
  const Outcome outcome = job->wait();
  EXPECT_EQ(outcome.code, 3);
  EXPECT_THAT(outcome.errors, HasSubstr("exited: Rank 2 (localhost, CPU) was killed by SIGKILL"));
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

TEST_F(Faults, AReaderThatLeavesStopsTheJob) {
  StreamEnds pipe = make_output_pipe();
  pipe.near.reset();
  const Outcome outcome = Program(on_fixture("generate", "llama", "--prompt-ids 1"), "", pipe.far.get()).wait();
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.errors, HasSubstr("Cannot write to standard output"));
}

}  // namespace
}  // namespace lockstep::test
