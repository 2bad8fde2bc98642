#include <random>

#include <gmock/gmock.h>

#include "tests/inference/runtime/thread_job.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

constexpr int kRequests = 60;

/// Enough for a GPU's leader to plan ahead. They end at their lengths and at tokens, some at their very first.
std::vector<LeaderCommand> crowd() {
  std::mt19937 random(1);
  std::vector<LeaderCommand> requests;
  for (RequestId id = 0; id < kRequests; ++id) {
    std::vector<TokenId> prompt(id % 3 == 0 ? 0 : 20, 5);
    for (unsigned more = 1 + random() % 20; more > 0; --more) prompt.push_back(static_cast<TokenId>(random() % 200));
    Request request{id, prompt, {.max_new_tokens = id % 10 == 0 ? 1 : 55, .temperature = id % 2, .seed = random()}};
    request.options.ignore_eos = true;
    request.paced = false;  // Otherwise the clock would decide how many run at once.
    if (id % 4 == 1) request.options.repetition_penalty = 1.3;
    if (id % 5 == 1) request.options.logit_bias = {{7, 3}};
    if (id % 5 == 1) request.options.stop_tokens = {7};
    requests.emplace_back(request);
  }
  return requests;
}

using PlanningAhead = testing::TestWithParam<const char*>;

// A CPU's leader does not plan ahead, and neither does one that has room for few sequences.
TEST_P(PlanningAhead, ChangesNoAnswerWhileSequencesEndStartAndArePreempted) {
  const std::vector<LeaderCommand> requests = crowd();
  const test::Outcome plain =
      test::run_job({.model = test::fixture(GetParam()), .plan = {.max_sequences = 8}}, requests);
  EXPECT_THAT(plain.sequences, testing::Contains(testing::Field(&SequenceFinished::reason, FinishReason::Stop)));
  for (const int ranks : {1, 2}) {
    const test::Outcome ahead =
        test::run_job({.model = test::fixture(GetParam()),
                       .ranks = ranks,
                       .plan = {.stages = 1, .context = 96, .kv_tokens = 1760, .max_sequences = 48, .step_tokens = 300},
                       .planned_device = DeviceKind::Cuda},
                      requests);
    EXPECT_GT(ahead.preemptions, 0);
    EXPECT_EQ(ahead.pieces.size(), plain.pieces.size());
    ASSERT_EQ(ahead.sequences.size(), kRequests);
    for (int id = 0; id < kRequests; ++id) test::expect_same(ahead.sequences[id], plain.sequences.at(id));
  }
}

INSTANTIATE_TEST_SUITE_P(Models, PlanningAhead, testing::Values("llama", "gemma3", "qwen3.5"));

}  // namespace
}  // namespace lockstep
