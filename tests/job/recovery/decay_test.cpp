// A weight that changes while a job runs.

#include "tests/job/recovery/verdicts.h"
#include "tests/support/event_log.h"

namespace lockstep::test {
namespace {

class Decays : public CliTest {
 protected:
  void launch(int ranks, int stages, const std::string& drill, bool recover = false,
              const std::string& model = "llama") {
    controller = start_controller(program("lockstep-node"), events.sink());
    controller->send(
        LaunchJob{{.model = fixture(model),
                   .ranks = ranks,
                   .device = DeviceKind::Cpu,
                   .plan = {.stages = stages},
                   .drill = drill.empty() ? std::nullopt : std::optional(parse_drill(drill + ",fault=decay")),
                   .faults = {.incident_folder = folder().path(), .recover = recover}}});
  }

  SequenceFinished answer() {
    controller->send(
        Request{++request, std::vector<TokenId>{1, 5, 9}, {.max_new_tokens = 8, .temperature = 0, .ignore_eos = true}});
    return events.await<SequenceFinished>();
  }

  EventLog events;
  RequestId request = 0;
  std::unique_ptr<Controller> controller;
};

TEST_F(Decays, AreNamedWithTheirRankAndSiteInAJobThatNobodyUses) {
  for (const auto& [rank, site, model] :
       std::initializer_list<std::tuple<int, std::string, std::string>>{{0, "embedding", "llama"},
                                                                        {1, "layer.0.attention.heads", "llama"},
                                                                        {2, "layer.3.attention.output", "llama"},
                                                                        {3, "logits", "llama"},
                                                                        {0, "layer.0.attention.heads", "qwen3.5-moe"},
                                                                        {0, "layer.0.mlp.hidden", "qwen3.5-moe"},
                                                                        {1, "layer.0.mlp.output", "qwen3.5-moe"}}) {
    launch(4, 2, fmt::format("rank={},step=0,site={}", rank, site), false, model);
    const JobStatus status = events.await_verdict();
    const Verdict verdict = status.verdict.value();
    EXPECT_EQ(verdict.kind, VerdictKind::Decayed);
    EXPECT_THAT(verdict.ranks, testing::ElementsAre(rank));
    EXPECT_EQ(to_string(verdict.site.value()), site);
    EXPECT_THAT(verdict.message,
                testing::AllOf(testing::HasSubstr(".weight has changed"), testing::HasSubstr("no answer is in doubt")));
    controller.reset();
    events.await<JobEnded>();
    EXPECT_EQ(run_json({"explain", status.incident.value()}).at(0).at("verdict").at("kind"), "decayed");
  }
}

TEST_F(Decays, CastDoubtOnEveryWrongAnswerOfABusyJobWhichThenRecovers) {
  launch(1, 1, "");
  const uint64_t right = answer().logits_digest;
  controller.reset();
  events.await<JobEnded>();

  launch(3, 2, "rank=1,step=4,site=layer.0.mlp.output", true);
  const auto verdict_status = [&] {
    const std::vector<JobStatus> all = events.seen<JobStatus>();
    const auto found = std::ranges::find_if(all, [](const JobStatus& status) { return status.verdict.has_value(); });
    return found == all.end() ? std::nullopt : std::optional(*found);
  };
  std::vector<uint64_t> wrong;
  uint64_t digest = answer().logits_digest;
  for (; !verdict_status(); digest = answer().logits_digest) wrong.push_back(digest);
  EXPECT_EQ(digest, right) << "It was open at the verdict.";
  EXPECT_THAT(wrong, testing::Each(testing::Ne(right)));

  const Verdict verdict = verdict_status().value().verdict.value();
  EXPECT_THAT(verdict.ranks, testing::ElementsAre(1));
  EXPECT_EQ(verdict.doubt.value().digests, wrong);
  controller.reset();
  const Json explained = run_json({"explain", verdict_status().value().incident.value()}).at(0).at("verdict");
  EXPECT_EQ(explained.at("in_doubt").at("answers"), wrong.size());
  EXPECT_EQ(explained.at("in_doubt").at("logits_digests").size(), wrong.size());
}

TEST_F(Decays, NeedAMatrix) {
  expect_refusal(
      on_fixture("generate", "llama",
                 "--ranks 2 --stages 2 --prompt-ids 1 --inject rank=1,step=0,site=stage.1.input,fault=decay"),
      2, "no matrix feeds stage.1.input");
}

}  // namespace
}  // namespace lockstep::test
