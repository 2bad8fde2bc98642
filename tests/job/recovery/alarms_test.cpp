// What other engines take for a hang and is none, and the other way round.

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <thread>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/cluster/agent/inspection/thread_watch.h"
#include "engine/os/files.h"
#include "tests/support/event_log.h"
#include "tests/support/program.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Alarms : public CliTest {
 protected:
  void launch(const fs::path& model, int ranks, std::optional<double> limit = std::nullopt) {
    controller = start_controller(program("lockstep-node"), events.sink());
    controller->send(LaunchJob{{.model = model,
                                .ranks = ranks,
                                .device = DeviceKind::Cpu,
                                .plan = {.stages = (ranks + 1) / 2},
                                .faults = {.stall_seconds = limit}}});
  }

  SequenceFinished answer(const GenerationOptions& options) {
    controller->send(Request{++request, std::vector<TokenId>{1, 5, 9}, options});
    return events.await<SequenceFinished>();
  }

  /// Waits until the leader holds nothing, and all ranks have been idle for so long. Returns their last steps.
  std::vector<int64_t> await_rest(double seconds) {
    const Telemetry rest = events.await<Telemetry>([&](const Telemetry& telemetry) {
      return std::ranges::all_of(telemetry.ranks, [&](const RankStatus& rank) {
        return rank.recorder.phase == RankPhase::Idle && rank.recorder.kv_tokens_used == 0 &&
               rank.unmoved_seconds > seconds;
      });
    });
    std::vector<int64_t> steps;
    for (const RankStatus& rank : rest.ranks)
      steps.push_back(rank.recorder.records.empty() ? -1 : rank.recorder.records.back().step);
    return steps;
  }

  /// The reader of this copy's generation_config.json gets only what the test writes.
  fs::path model_with_a_pipe() const {
    fs::copy(fixture("llama"), folder().path());
    fs::remove(pipe());
    EXPECT_EQ(::mkfifo(pipe().c_str(), 0600), 0);
    return folder().path();
  }
  fs::path pipe() const { return folder().path() / "generation_config.json"; }

  void expect_no_verdict() const {
    for (const JobStatus& status : events.seen<JobStatus>()) EXPECT_FALSE(status.verdict) << status.verdict->message;
    EXPECT_THAT(events.seen<RequestVerdict>(), IsEmpty());
  }

  EventLog events;
  RequestId request = 0;
  std::unique_ptr<Controller> controller;
};

TEST_F(Alarms, HoweverASequenceEndsAllRanksDropItInOneStep) {
  launch(fixture("llama"), 4);
  const GenerationOptions plain{.max_new_tokens = 12, .temperature = 0, .ignore_eos = true};
  const SequenceFinished whole = answer(plain);
  const auto expect_sound_afterwards = [&] {
    const std::vector<int64_t> steps = await_rest(0.2);
    EXPECT_THAT(steps, testing::Each(steps.at(0)));
    EXPECT_EQ(answer(plain).logits_digest, whole.logits_digest);
  };
  EXPECT_EQ(answer({.temperature = 0, .eos_tokens = {whole.tokens[5]}}).reason, FinishReason::Stop);
  expect_sound_afterwards();
  EXPECT_EQ(answer({.temperature = 0, .stop = {whole.text}, .ignore_eos = true}).reason, FinishReason::Stop);
  expect_sound_afterwards();

  controller->send(
      Request{++request, std::vector<TokenId>{1}, {.max_new_tokens = 500, .sequences = 1000, .ignore_eos = true}});
  events.await<TokenGenerated>();
  controller->send(CancelRequest{request});
  int ended = 0;
  EXPECT_EQ(events.await<SequenceFinished>([&](const auto&) { return ++ended == 1000; }).reason,
            FinishReason::Cancelled);
  expect_sound_afterwards();
  expect_no_verdict();
}

TEST_F(Alarms, AJobThatIdlesBeyondItsLimitsAnswersTheNextRequest) {
  launch(fixture("llama"), 4);
  const SequenceFinished first = answer({.max_new_tokens = 3, .temperature = 0});
  await_rest(5);
  EXPECT_EQ(answer({.max_new_tokens = 3, .temperature = 0}).tokens, first.tokens);
  expect_no_verdict();
}

TEST_F(Alarms, ARankThatReadsSlowlyRaisesNone) {
  launch(model_with_a_pipe(), 2, 3);
  {
    const UniqueFd writer(::open(pipe().c_str(), O_WRONLY | O_CLOEXEC));
    for (int piece = 0; piece < 50; ++piece) {
      write_all(writer.get(), " ");
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
    write_all(writer.get(), "{}");
  }
  events.await<Telemetry>([](const Telemetry& seen) { return seen.ranks.back().recorder.loaded_bytes > 0; });
  events.await<JobReady>();
  expect_no_verdict();
}

TEST_F(Alarms, ARankThatStopsReadingIsNamedWithItsFileUntilItGoesOn) {
  const fs::path model = model_with_a_pipe();
  UniqueFd writer(::open(pipe().c_str(), O_RDWR | O_CLOEXEC));
  launch(model, 2, 1);
  const Verdict verdict = events.await_verdict().verdict.value();
  EXPECT_EQ(verdict.kind, VerdictKind::Stalled);
  EXPECT_THAT(verdict.ranks, ElementsAre(0));
  EXPECT_THAT(verdict.message, HasSubstr("waits for " + pipe().string()));
  write_all(writer.get(), "{}");
  writer.reset();
  events.await<JobStatus>([](const JobStatus& change) { return !change.verdict; });
  EXPECT_EQ(answer({.max_new_tokens = 2, .ignore_eos = true}).tokens.size(), 2);
}

TEST(ThreadWatch, TellsAMainThreadThatWaitsForAWorkerFromOneThatOnlySleeps) {
  std::thread([] {
    ThreadWatch watch;
    const auto has_worked = [&] { return watch.has_worked(::getpid()); };
    EXPECT_TRUE(eventually([&] { return !has_worked(); }));
    {
      const std::jthread worker([](const std::stop_token& stop) {
        while (!stop.stop_requested()) continue;
      });
      EXPECT_TRUE(eventually(has_worked));
      EXPECT_TRUE(has_worked());
    }
    EXPECT_TRUE(eventually([&] { return !has_worked(); }));
  }).join();
}

}  // namespace
}  // namespace lockstep::test
