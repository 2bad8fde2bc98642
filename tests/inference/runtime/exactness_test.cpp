#include <algorithm>
#include <bitset>
#include <random>
#include <set>

#include <gmock/gmock.h>

#include "kernels/cpu/cpu.h"
#include "tests/inference/runtime/thread_job.h"
#include "tests/support/device.h"
#include "tests/support/families.h"
#include "tests/support/files.h"
#include "tests/support/wrapped_backend.h"

namespace lockstep {
namespace {

using test::expect_same;
using test::run_job;
using Tokens = std::vector<TokenId>;

class Draws {
 public:
  explicit Draws(unsigned seed) : random_(seed) {}

  int number(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }

  Request request(RequestId id, Tokens prompt, int more) {
    while (more-- > 0) prompt.push_back(number(0, 199));
    return {id, prompt, {.max_new_tokens = number(2, 8), .temperature = number(0, 1), .seed = random_()}};
  }

  Request request(RequestId id) { return request(id, {}, std::array{1, 7, 40, 300}[number(0, 3)]); }

 private:
  std::mt19937 random_;
};

/// Makes the answer long, and of so few tokens that lookup finds drafts, of which some miss.
void make_repetitive(Request& request) {
  request.options.max_new_tokens = 24;
  request.options.ignore_eos = true;
  request.options.logit_bias = {{7, 100}, {8, 98}, {9, 98}};
  request.options.frequency_penalty = 0.25;
}

// Every family meets every type, and every count of ranks is met. So is every mix of int8, offload and drafts.
TEST(Exactness, AnySplitAndCompanyGiveTheBitsOfOneRankAlone) {
  std::set<std::tuple<bool, bool, bool>> mixes;
  std::set<std::optional<double>> temperatures_drafted_at;
  int rejected_tokens = 0;
  for (unsigned seed = 0; seed < 3 * test::kFamilies.size(); ++seed) {
    Draws draw(seed);
    const std::bitset<3> mix(seed + seed / 8);
    const test::ThreadJob alone{.model = test::fixture(test::kFamilies[seed / 3]),
                                .plan = {.type = static_cast<DType>(seed % 3),
                                         .engine = {.quantisation = mix[0] ? Quantisation::Int8 : Quantisation::None}},
                                .random_weights = seed % 4 == 3};
    test::ThreadJob split = alone;
    split.ranks = 1 + static_cast<int>(seed % 10);
    split.threads = draw.number(1, 3);
    split.plan.stages = draw.number(1, std::min(split.ranks, 3));
    split.plan.step_tokens = draw.number(30, 120);
    split.plan.max_sequences = draw.number(1, 4);
    for (int rank = 0; rank < split.ranks && seed % 2 == 1; ++rank)
      split.plan.shard_ratios.push_back(draw.number(1, 4));
    split.offloaded_layers = mix[1] ? draw.number(1, 4) : 0;
    Request request = draw.request(0);
    if (mix[2]) {
      split.plan.engine.draft = DraftKind::Lookup;
      split.plan.max_sequences = draw.number(4, 16);
      make_repetitive(request);
    }
    SCOPED_TRACE(fmt::format("seed {}: {} on {} ranks", seed, test::kFamilies[seed / 3], split.ranks));

    const test::Outcome outcome = run_job(split, {draw.request(1), request, draw.request(2)});
    expect_same(outcome.sequences.at(0), run_job(alone, {request}).sequences.at(0));
    EXPECT_EQ(outcome.inexact, std::nullopt);

    const SequenceFinished& answer = outcome.sequences.at(0);
    mixes.emplace(split.plan.engine.quantisation == Quantisation::Int8, split.offloaded_layers > 0,
                  answer.accepted_tokens > 0);
    if (answer.accepted_tokens > 0) temperatures_drafted_at.insert(request.options.temperature);
    rejected_tokens += answer.drafted_tokens - answer.accepted_tokens;
  }
  EXPECT_EQ(mixes.size(), 8);
  EXPECT_THAT(temperatures_drafted_at, testing::ElementsAre(0, 1));
  EXPECT_GT(rejected_tokens, 0);
}

// Mistral's fixture has 8 query heads and 2 KV heads, and Llama's has a bias on every projection.
TEST(Exactness, PromptsAloneTogetherAndReversedAgreeOnOneToFourRanks) {
  Draws draw(1);
  std::vector<LeaderCommand> requests{draw.request(0, {}, 1), draw.request(1, {}, 7), draw.request(2, {}, 300)};
  for (const char* family : {"mistral", "llama"}) {
    std::vector<SequenceFinished> alone(requests.size());
    for (const LeaderCommand& request : requests)
      alone[std::get<Request>(request).id] = run_job({test::fixture(family)}, {request}).sequences.at(0);
    for (int ranks = 1; ranks <= 4; ++ranks) {
      const test::Outcome together = run_job({test::fixture(family), ranks}, requests);
      for (size_t id = 0; id < alone.size(); ++id) expect_same(together.sequences.at(id), alone[id]);
      std::ranges::reverse(requests);
    }
  }
}

TEST(Exactness, EqualRowsGiveEqualBits) {
  for (const char* family : {"gpt2", "gpt-j", "opt"}) {
    Request request = Draws(1).request(0, {}, 370);
    request.options = {.max_new_tokens = 8, .repetition_penalty = 1.13, .sequences = 4};
    const test::Outcome outcome =
        run_job({.model = test::fixture(family), .plan = {.type = DType::Float16, .step_tokens = 2048}}, {request});
    ASSERT_EQ(outcome.sequences.size(), 4);
    for (const SequenceFinished& sequence : outcome.sequences) expect_same(sequence, outcome.sequences[0]);
  }
}

TEST(Exactness, NeitherPreemptionNorAReusedPrefixChangesABit) {
  Draws draw(1);
  const Tokens shared = std::get<Tokens>(draw.request(0, {}, 40).prompt);
  std::vector<LeaderCommand> requests;
  for (RequestId id = 0; id < 12; ++id) {
    Request request = draw.request(id, id % 3 == 0 ? Tokens{} : shared, draw.number(1, 20));
    request.options.max_new_tokens = 50;
    request.options.ignore_eos = true;
    requests.emplace_back(request);
  }
  const test::ThreadJob roomy{.model = test::fixture("mistral")};
  for (const int stages : {1, 3}) {
    const test::Outcome outcome = run_job(
        {.model = roomy.model, .ranks = stages, .plan = {.stages = stages, .kv_tokens = 208, .step_tokens = 64}},
        requests);
    EXPECT_GT(outcome.preemptions, 0);
    EXPECT_THAT(outcome.sequences, testing::Contains(testing::Field(&SequenceFinished::cached_tokens, 32)));
    for (size_t id = 0; id < requests.size(); ++id)
      expect_same(outcome.sequences.at(id), run_job(roomy, {requests[id]}).sequences.at(0));
  }
}

TEST(Exactness, ASamplingSweepOverTwoRanksEndsAtEveryLength) {
  std::vector<LeaderCommand> sweep;
  for (const int length : {2, 3, 12, 49, 50, 51, 90, 91, 256, 257, 1022, 2022}) {
    // Token 2 ends a text and comes up soon by chance, so the long runs hold it back until their end.
    sweep.emplace_back(Request{length,
                               Tokens{5},
                               {.max_length = length,
                                .min_length = length > 100 ? length : 50,
                                .temperature = 1,
                                .top_k = 50,
                                .top_p = 1,
                                .seed = length}});
  }
  const test::Outcome two =
      run_job({.model = test::fixture("gpt-neo"), .ranks = 2, .plan = {.type = DType::Float32}}, sweep);
  const test::Outcome one = run_job({.model = test::fixture("gpt-neo"), .plan = {.type = DType::Float32}}, sweep);
  ASSERT_EQ(two.sequences.size(), sweep.size());
  EXPECT_EQ(two.sequences.back().tokens.size(), 2021);
  for (size_t i = 0; i < sweep.size(); ++i) expect_same(two.sequences[i], one.sequences.at(i));
}

/// A device that rounds in its own way: made-up numbers come out one part in a thousand larger.
class UnlikeBackend final : public test::WrappedBackend {
 public:
  using WrappedBackend::WrappedBackend;

  void fill_random(MatrixView out, uint64_t key, int first_row, float centre, float spread) override {
    WrappedBackend::fill_random(out, key, first_row, centre, spread * 1.001F);
  }
};

TEST(Exactness, AJobOnUnlikeDevicesRunsAndSaysThatItIsNotExact) {
  if (!test::on_cpu()) GTEST_SKIP() << "It needs several ranks.";
  const auto make_backend = [](const BackendSetup& setup, Recorder& recorder) -> std::unique_ptr<Backend> {
    std::unique_ptr<Backend> backend = cpu::make_backend(setup, recorder);
    return setup.topology.rank == 2 ? std::make_unique<UnlikeBackend>(std::move(backend)) : std::move(backend);
  };
  const test::Outcome outcome =
      run_job({.model = test::fixture("opt"), .ranks = 3, .make_backend = make_backend}, {Draws(1).request(0)});
  EXPECT_EQ(outcome.sequences.size(), 1);
  EXPECT_THAT(outcome.inexact, testing::Optional(testing::HasSubstr("not exact: rank 2 ")));
}

}  // namespace
}  // namespace lockstep
