#include <csignal>

#include "engine/job/controller.h"
#include "engine/os/files.h"
#include "tests/job/recovery/verdicts.h"
#include "tests/support/event_log.h"
#include "tests/support/sshd.h"

namespace lockstep::test {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;

int parent_of(int process_id) {
  const std::string status = read_file(fmt::format("/proc/{}/status", process_id));
  return std::stoi(status.substr(status.find("PPid:") + 5));
}

class Recovery : public CliTest {
 protected:
  static Arguments generate(const std::string& options, const char* family = "llama") {
    return on_fixture("generate", family,
                      "--prompt-ids 1,5,9 --prompt-ids 1,7 --num-return-sequences 2 --temperature 1 --seed 3 "
                      "--repetition-penalty 1.2 --ignore-eos --max-new-tokens 12 " +
                          options);
  }

  static size_t count(const std::string& text, const std::string& part) {
    size_t found = 0;
    for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++found;
    return found;
  }
};

TEST_F(Recovery, GivesTheAnswersOfAnUndisturbedRunAfterAnyFault) {
  const Outcome undisturbed = run(generate("--json"));
  for (const char* fault : {"crash", "stall", "skip", "corrupt"}) {
    const Outcome outcome = run(generate(fmt::format(
        "--json --ranks 3 --recover --stall-grace 0 --inject rank=1,step=5,site=layer.1.mlp.output,fault={}", fault)));
    EXPECT_EQ(outcome.code, 0) << outcome.errors;
    EXPECT_EQ(outcome.out, undisturbed.out) << fault;
    EXPECT_THAT(outcome.errors, HasSubstr("'. This is attempt 1 of 3.")) << "One fault leaves out no device.";
  }
}

TEST_F(Recovery, RebuildsRecurrentStatesAndSlidingWindows) {
  for (const char* family : {"qwen3.5-moe", "gpt-oss"}) {
    const Outcome outcome =
        run(generate("--json --ranks 2 --recover --inject rank=1,step=5,site=layer.1.mlp.output,fault=crash", family));
    EXPECT_THAT(outcome.errors, HasSubstr("attempt 1 of 3."));
    EXPECT_EQ(outcome.lines(), run_json(generate("", family))) << family;
  }
}

TEST_F(Recovery, StreamsNoTextTwiceEvenIfTheSplitNeedsEveryRank) {
  const Outcome undisturbed = run(generate(""));
  for (const char* split : {"--ranks 1 --inject rank=0", "--ranks 2 --split 1:2,1:2 --inject rank=1"}) {
    const Outcome outcome = run(generate(fmt::format("--recover {},step=5,site=logits,fault=crash", split)));
    EXPECT_EQ(outcome.code, 0) << outcome.errors;
    EXPECT_EQ(outcome.out, undisturbed.out) << split;
  }
}

TEST_F(Recovery, EndsWithTheVerdictOnceTheAttemptsAreUsedUp) {
  Program job(on_fixture(
      "generate", "llama",
      "--ranks 2 --prompt-ids 1 --ignore-eos --max-new-tokens 500 --json "
      "--num-return-sequences 1000 --recover --restart-limit 1 --inject rank=0,step=2,site=logits,fault=crash"));
  ASSERT_TRUE(eventually_says(job, "attempt 1 of 1."));
  ASSERT_GT(tag().node("rank 0"), 0);     // The first attempt's ranks are gone by now.
  ::kill(tag().node("rank 1"), SIGKILL);  // A second crash of rank 0 could be blamed on the request.
  const Outcome outcome = job.wait();
  EXPECT_THAT(dump_json(verdict_of(outcome).at("evidence")), HasSubstr("restarted once already"));
  EXPECT_EQ(count(outcome.errors, "lockstep: exited"), 2);
}

TEST_F(Recovery, GoesOnWithoutAHostThatRebootsAndTakesItBack) {
  const SshCluster cluster({.environment = {{ProcessTag::kVariable, tag().value()}}});
  const std::string gate = folder().write("gate", R"([ ! -e "$0.shut" ] && exec "$@")");
  const std::filesystem::path hostfile =
      folder().write("hosts", fmt::format("node-a slots=2\nnode-b slots=2 wrapper='sh {}'", gate));
  EventLog events;
  const auto controller = start_controller(program("lockstep-node"), events.sink());
  controller->send(LaunchJob{{.model = fixture("llama"),
                              .hostfile = hostfile,
                              .device = DeviceKind::Cpu,
                              .ssh_config = cluster.config_file(),
                              // It keeps the answer from ending before the blow.
                              .drill = Drill{0, 6, {SiteKind::Embedding}, DrillFault::Stall},
                              .faults = {.recover = true, .stall_grace_seconds = 1000, .probation_seconds = 1}}});
  controller->send(
      Request{1, std::vector<TokenId>{1, 5}, {.max_new_tokens = 20, .temperature = 1, .ignore_eos = true}});
  events.await<TokenGenerated>();
  write_file_atomically(hostfile, "another-host");
  const std::filesystem::path shut = folder().write("gate.shut", "");
  ::kill(parent_of(tag().node("rank 3")), SIGTERM);
  EXPECT_THAT(events.await<JobReady>().left_out, ElementsAre(FieldsAre("node-b", "", HasSubstr("node-b"))));
  EXPECT_EQ(events.seen<JobPlanned>().back().plan.ranks.size(), 2);
  const auto carried_on = events.await<SequenceFinished>();
  EXPECT_EQ(events.seen<TokenGenerated>().size(), 20);
  const Json undisturbed =
      Program(
          on_fixture("generate", "llama",
                     fmt::format("--prompt-ids 1,5 --max-new-tokens 20 --temperature 1 --ignore-eos --json --seed {}",
                                 carried_on.seed)))
          .wait()
          .lines()
          .at(0);
  EXPECT_EQ(undisturbed.at("tokens"), Json(carried_on.tokens));
  EXPECT_EQ(undisturbed.at("logprobs"), Json(carried_on.logprobs));
  EXPECT_EQ(undisturbed.at("logits_digest"), fmt::format("{:016x}", carried_on.logits_digest));

  const int leader = tag().node("rank 0");
  events.await<LogLine>([](const LogLine& line) { return line.text.starts_with("The job stays without node-b"); });
  EXPECT_EQ(tag().node("rank 0"), leader) << "A host that is still down costs the job no restart.";
  std::filesystem::remove(shut);
  EXPECT_THAT(events.await<JobReady>().left_out, testing::IsEmpty());
  EXPECT_EQ(events.seen<JobPlanned>().back().plan.ranks.size(), 4);
}

TEST_F(Recovery, ADeviceIsLeftOutAtItsSecondFaultUntilARestartByHand) {
  EventLog events;
  const auto controller = start_controller(program("lockstep-node"), events.sink());
  controller->send(
      LaunchJob{{.model = fixture("llama"), .ranks = 2, .device = DeviceKind::Cpu, .faults = {.recover = true}}});
  for (int fault = 0; fault < 2; ++fault) {
    EXPECT_THAT(events.await<JobReady>().left_out, testing::IsEmpty());
    ::kill(tag().node("rank 1"), SIGKILL);
  }
  EXPECT_THAT(events.await<JobReady>().left_out,
              ElementsAre(FieldsAre("localhost", "CPU rank 1", HasSubstr("SIGKILL"))));
  EXPECT_EQ(tag().nodes("rank").size(), 1);
  controller->send(RestartJob{});
  EXPECT_THAT(events.await<JobReady>().left_out, testing::IsEmpty());
  EXPECT_EQ(tag().nodes("rank").size(), 2);
}

}  // namespace
}  // namespace lockstep::test
