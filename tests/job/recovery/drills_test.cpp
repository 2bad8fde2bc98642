#include <filesystem>
#include <map>
#include <ostream>

#include "engine/base/error.h"
#include "tests/job/recovery/verdicts.h"
#include "tests/support/scoped.h"

namespace lockstep::test {
namespace {

using testing::HasSubstr;

struct DrillCase {
  std::string fault;
  std::string split;
  int rank;
  int step;
  std::string site;
  std::string family = "llama";

  friend std::ostream& operator<<(std::ostream& out, const DrillCase& drill) {
    return out << drill.fault << " of rank " << drill.rank << " at " << drill.site << " of " << drill.family << " with "
               << drill.split;
  }
};

const std::map<std::string, std::string>& verdict_kinds() {
  static const std::map<std::string, std::string> kinds{{"stall", "stalled"}, {"crash", "exited"},
                                                        {"skip", "mismatch"}, {"corrupt", "diverged"},
                                                        {"nan", "nonfinite"}, {"slow", "slow"}};
  return kinds;
}

std::vector<DrillCase> drill_cases() {
  const std::string three_stages = "--ranks 6 --split 2:1,2:2,2:1";
  std::vector<DrillCase> cases;
  for (const auto& [fault, kind] : verdict_kinds()) {
    cases.push_back({fault, "--ranks 2", 0, 0, "layer.0.attention.heads"});
    cases.push_back({fault, "--ranks 2 --weights int4", 1, 2, "layer.1.mlp.hidden"});
    cases.push_back({fault, three_stages, 1, 3, "layer.0.mlp.output"});
    cases.push_back({fault, three_stages, 2, 2, "layer.2.attention.output"});
    cases.push_back({fault, three_stages, 4, 4, "layer.3.mlp.hidden"});
    cases.push_back({fault, three_stages, fault == "corrupt" ? 4 : 5, 5, "logits"});
    cases.push_back({fault, "--ranks 2", 1, 2, "layer.1.attention.heads", "qwen3.5-moe"});
    cases.push_back({fault, "--ranks 2", 0, 1, "layer.1.mlp.hidden", "qwen3.5-moe"});
    cases.push_back({fault, "--ranks 2", 1, 0, "layer.2.mlp.output", "gemma4-moe"});
    if (fault != "corrupt") cases.push_back({fault, "--ranks 1", 0, 2, "layer.3.mlp.hidden"});
    cases.push_back({fault, "--ranks 2 --stages 2", fault == "nan" ? 0 : 1, 1, "stage.1.input"});
  }
  cases.push_back({"nan", "--ranks 2", 0, 0, "layer.3.mlp.output"});
  cases.push_back({"nan", "--ranks 4 --stages 2 --step-tokens 1", 0, 0, "layer.0.mlp.output"});
  for (const char* fault : {"skip", "slow"}) {
    cases.push_back({fault, "--ranks 1", 0, 2, "logits"});
    cases.push_back({fault, "--ranks 3", 0, 2, "logits"});
    cases.push_back({fault, "--ranks 2", 1, 1, "embedding"});
    cases.push_back({fault, "--ranks 2 --stages 2", 0, 2, "stage.1.input"});
  }
  cases.push_back({"skip", "--ranks 3 --split 1:1,1:2,1:1", 1, 3, "layer.1.mlp.hidden"});
  return cases;
}

class Drills : public CliTest, public testing::WithParamInterface<DrillCase> {};

INSTANTIATE_TEST_SUITE_P(All, Drills, testing::ValuesIn(drill_cases()));

TEST_P(Drills, AreNamedWithTheirRankStepAndSiteAndExplainedAgain) {
  const DrillCase& drill = GetParam();
  const std::string& kind = verdict_kinds().at(drill.fault);
  const Outcome outcome =
      run(on_fixture("generate", drill.family,
                     fmt::format("{} --stall-grace 0 --prompt-ids 1,5,9 --ignore-eos --json "
                                 "--max-new-tokens {} --inject rank={},step={},site={},fault={}",
                                 drill.split, drill.step + 7, drill.rank, drill.step, drill.site, drill.fault)) +
          Arguments{"--incident-dir", folder().path()});
  EXPECT_THAT(outcome.errors, HasSubstr(fmt::format("lockstep: {}: ", kind)));
  const std::vector<std::filesystem::path> files(std::filesystem::directory_iterator(folder().path()), {});
  ASSERT_EQ(files.size(), 1) << outcome.errors;
  ASSERT_EQ(outcome.lines().size(), 1);

  std::vector<Json> verdicts{run_json({"explain", files[0]}).at(0).at("verdict")};
  if (drill.fault == "slow") {
    EXPECT_EQ(outcome.code, 0);
    EXPECT_EQ(outcome.lines()[0].at("tokens").size(), drill.step + 7);
  } else {
    verdicts.push_back(verdict_of(outcome));
    EXPECT_EQ(last_line_of(outcome).at("incident"), files[0].string());
  }
  for (const Json& verdict : verdicts) {
    EXPECT_EQ(verdict.at("kind"), kind);
    EXPECT_EQ(verdict.at("ranks"), Json::array({drill.rank}));
    EXPECT_EQ(verdict.at("step"), drill.step);
    EXPECT_EQ(verdict.at("site"), drill.site);
  }
}

using Drill = CliTest;

// Step 0 makes the first token, so a skip in step 3 comes before the fourth and last.
TEST_F(Drill, NoTokenComputedAfterASkipIsReleased) {
  for (const char* where : {"--ranks 1 --inject rank=0,site=logits", "--ranks 2 --inject rank=0,site=logits",
                            "--ranks 2 --stages 2 --inject rank=0,site=layer.0.mlp.output",
                            "--ranks 2 --stages 2 --inject rank=1,site=stage.1.input"}) {
    const Outcome outcome = run(
        on_fixture("generate", "llama",
                   fmt::format("--prompt-ids 1,5 --ignore-eos --max-new-tokens 4 --json {},step=3,fault=skip", where)));
    EXPECT_EQ(verdict_of(outcome).at("kind"), "mismatch") << where;
    EXPECT_EQ(outcome.lines().size(), 1) << where;
  }
}

// In this model the two sites have slots of one size, so nothing hangs at first.
TEST_F(Drill, ASkipperIsNamedWhenItsNextCollectivePairsWithTheSkippedOne) {
  for (const int rank : {0, 1}) {
    const Json verdict =
        verdict_of(run(on_fixture("generate", "gpt2",
                                  fmt::format("--ranks 2 --prompt-ids 1,5 --ignore-eos --json --inject "
                                              "rank={},step=3,site=layer.1.attention.heads,fault=skip",
                                              rank))));
    EXPECT_EQ(verdict.at("ranks"), Json::array({rank}));
    EXPECT_EQ(verdict.at("step"), 3);
    EXPECT_EQ(verdict.at("site"), "layer.1.attention.heads");
  }
}

TEST_F(Drill, AMiscomputedSliceChangesTheBitsAndRaisesNoVerdict) {
  const Arguments job =
      on_fixture("generate", "llama", "--ranks 2 --prompt-ids 1,5 --ignore-eos --max-new-tokens 4 --seed 1");
  const Json sound = run_json(job).at(0);
  const Arguments drilled = job + words("--inject rank=1,step=2,site=layer.1.mlp.output,fault=miscompute");
  const Json wrong = run_json(drilled).at(0);
  EXPECT_NE(wrong.at("logits_digest"), sound.at("logits_digest"));
  EXPECT_EQ(wrong.at("logprobs").at(1), sound.at("logprobs").at(1));
  EXPECT_EQ(run_json(drilled).at(0), wrong);
}

TEST_F(Drill, AStallsEvidenceHasTheStackTheLogAndNcclsLastError) {
  const auto script = folder().write("talk.sh", "echo 'a:1:1 [0] NCCL WARN No route'; echo last words; exec \"$@\"");
  const ScopedVariable wrapper("LOCKSTEP_RANK_WRAPPER", "sh " + script.string());
  const Outcome outcome = run(on_fixture("generate", "llama",
                                         "--ranks 2 --prompt-ids 1 --json --stall-grace 3 "
                                         "--inject rank=1,step=0,site=logits,fault=stall"));
  const std::string evidence = dump_json(verdict_of(outcome).at("evidence"));
  for (const char* part : {"Stack of rank 1: #0 ", " lockstep::cpu::CpuCommunicator::", "Log of rank 1: last words",
                           "NCCL's last error on rank 0: NCCL WARN No route"}) {
    EXPECT_THAT(evidence, HasSubstr(part));
  }
}

}  // namespace
}  // namespace lockstep::test
