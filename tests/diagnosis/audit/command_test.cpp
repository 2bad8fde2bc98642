#include <csignal>
#include <filesystem>
#include <thread>

#include "tests/support/program.h"
#include "tests/support/sshd.h"

namespace lockstep::test {
namespace {

using testing::HasSubstr;

class AuditCommand : public CliTest {
 protected:
  Arguments audit(const std::string& options) const {
    return on_fixture("audit", family, "--prompt-ids 5,17,9,199 --max-new-tokens 5 --ignore-eos " + options) +
           Arguments{"--incident-dir", folder().path()};
  }

  Json expect_named(const std::string& options, int rank, int step, const std::string& site) const {
    const std::string drill = fmt::format("rank={},step={},site={},fault=miscompute", rank, step, site);
    const Outcome outcome = run(audit(options + " --json --inject " + drill));
    SCOPED_TRACE(options + " " + drill + "\n" + outcome.errors);
    EXPECT_EQ(outcome.code, 3);
    Json line = outcome.lines().at(0);
    EXPECT_EQ(line["verdict"]["kind"], "diverged");
    EXPECT_EQ(line["verdict"]["ranks"], Json::array({rank}));
    EXPECT_EQ(line["verdict"]["step"], step);
    EXPECT_EQ(line["verdict"]["site"], site);
    return line;
  }

  const char* family = "llama";
};

TEST_F(AuditCommand, NamesARankThatErrsInDeltaNetOrInItsExperts) {
  family = "qwen3.5-moe";
  expect_named("--ranks 3", 1, 2, "layer.1.attention.heads");
  expect_named("--ranks 3", 0, 1, "layer.3.mlp.hidden");
  expect_named("--ranks 3", 2, 0, "layer.0.mlp.output");
}

TEST_F(AuditCommand, AHealthyJobAgreesWithItself) {
  const Json line =
      run_json(audit("--ranks 3 --stages 2 --dtype bfloat16 --weights int8 --draft lookup --temperature 1 "
                     "--num-return-sequences 2 --step-tokens 4 --prompt-ids 1,2,3,4,5,6,7,8,9"))
          .at(0);
  EXPECT_EQ(line["ok"], true);
  EXPECT_EQ(line["replays"].size(), 2);
  EXPECT_THAT(run(audit("--ranks 1")).out, HasSubstr("5 steps. The job has one rank"));
}

TEST_F(AuditCommand, WorksWithQuantisedWeights) {
  EXPECT_EQ(run_json(audit("--ranks 3 --stages 2 --weights int4")).at(0)["ok"], true);
  expect_named("--ranks 2 --weights fp8", 1, 2, "layer.1.mlp.hidden");
}

TEST_F(AuditCommand, NamesTheLeaderOrTheFollowerOfTwoRanks) {
  expect_named("--ranks 2", 0, 0, "layer.0.attention.heads");
  expect_named("--ranks 2", 1, 2, "embedding");
  const Json line = expect_named("--ranks 2 --dtype bfloat16", 1, 3, "layer.1.mlp.output");
  EXPECT_EQ(run({"explain", line["incident"], "--json"}).lines().at(0)["verdict"], line["verdict"]);
}

TEST_F(AuditCommand, NamesOneOfThreeOrFourRanks) {
  expect_named("--ranks 3", 2, 4, "logits");
  expect_named("--ranks 4 --dtype float16", 1, 1, "layer.3.mlp.hidden");
}

TEST_F(AuditCommand, NamesARankInAnyStage) {
  expect_named("--ranks 2 --stages 2", 1, 2, "layer.3.attention.output");
  expect_named("--ranks 4 --stages 2", 0, 0, "stage.1.input");
  expect_named("--ranks 3 --stages 3 --step-tokens 2", 0, 0, "layer.0.mlp.output");
}

TEST_F(AuditCommand, NamesARankOnAnotherHost) {
  const SshCluster cluster;
  const auto hostfile = folder().write("hostfile", "node-a slots=2\nnode-b slots=1\n");
  const Json line = expect_named(
      fmt::format("--hostfile {} --ssh-config {}", hostfile.string(), cluster.config_file().string()), 2, 1, "logits");
  EXPECT_THAT(line["verdict"]["message"], HasSubstr("Rank 2 (node-b, CPU) computes wrongly"));
}

TEST_F(AuditCommand, OtherFaultsAndBadInputEndItAsTheyEndAJob) {
  for (const auto& [fault, kind] : {std::pair("crash", "exited"), {"nan", "nonfinite"}}) {
    const Outcome outcome =
        run(audit(fmt::format("--ranks 2 --json --inject rank=1,step=1,site=logits,fault={}", fault)));
    EXPECT_EQ(outcome.code, 3);
    EXPECT_EQ(outcome.lines().at(0)["verdict"]["kind"], kind);
  }
  expect_refusal(on_fixture("audit", "llama"), 2, "No prompt is given");
  expect_refusal(audit("--ranks 0"), 2, "--ranks");
  expect_refusal(audit("--prompt-ids 9999"), 2, "outside the model's vocabulary");
}

TEST_F(AuditCommand, CtrlCEndsIt) {
  Program program(audit("--ranks 2 --stall-grace 600 --inject rank=1,step=1,site=logits,fault=stall"));
  while (program.errors().find("Replay 1") == std::string::npos)
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  ::kill(program.id(), SIGINT);
  EXPECT_EQ(program.wait().code, 128 + SIGINT);
}

using SelftestCommand = CliTest;

TEST_F(SelftestCommand, GivesALineForEachCheck) {
  const Outcome outcome = run(words("selftest --device cpu --dtype float16"));
  EXPECT_EQ(outcome.code, 0) << outcome.errors;
  EXPECT_THAT(outcome.out, HasSubstr("  ok      float16   products match the reference\n"));
  EXPECT_THAT(outcome.out, HasSubstr("All 16 checks passed."));
  expect_refusal(words("selftest --device tpu"), 2, "no device 'tpu'");
}

}  // namespace
}  // namespace lockstep::test
