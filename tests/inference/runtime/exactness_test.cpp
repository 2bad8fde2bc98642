#include <algorithm>
#include <bitset>
#include <random>
#include <set>

#include <gmock/gmock.h>

#include "engine/inference/model/config.h"
#include "engine/inference/model/description.h"
#include "kernels/cpu/cpu.h"
#include "tests/inference/runtime/drafting_model.h"
#include "tests/inference/runtime/oracle.h"
#include "tests/inference/runtime/random_adapter.h"
#include "tests/inference/runtime/thread_job.h"
#include "tests/support/device.h"
#include "tests/support/families.h"
#include "tests/support/files.h"
#include "tests/support/gguf_models.h"
#include "tests/support/quantised_fixtures.h"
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

int most_stages(const test::ThreadJob& job) {
  return config_of(describe_model(job.model, WeightSource::None)).max_stages();
}

/// Makes the answer long, and of so few tokens that lookup finds drafts, of which some miss.
void make_repetitive(Request& request) {
  request.options.max_new_tokens = 24;
  request.options.ignore_eos = true;
  request.options.logit_bias = {{7, 100}, {8, 98}, {9, 98}};
  request.options.frequency_penalty = 0.25;
}

/// Seven, of which all but one share their first 150 tokens.
std::vector<LeaderCommand> long_repetitive_chats() {
  Draws draw(2);
  const Tokens shared = std::get<Tokens>(draw.request(0, {}, 150).prompt);
  std::vector<LeaderCommand> requests;
  for (RequestId id = 0; id < 7; ++id) {
    Request request = draw.request(id, id == 3 ? Tokens{} : shared, draw.number(1, 30));
    make_repetitive(request);
    request.options.max_new_tokens = 150;
    requests.emplace_back(request);
  }
  return requests;
}

/// Runs a request on one rank alone, and again in company on a split that is drawn. It notes what was met on the way.
class DrawnSplits : public testing::Test {
 protected:
  /// The bits of `mix` ask for offload, drafts, an 8-bit cache and an adapter.
  void expect_same_bits(test::ThreadJob alone, unsigned seed, std::bitset<4> mix,
                        DraftKind drafts = DraftKind::Lookup) {
    Draws draw(seed);
    const test::TempFolder adapter;
    alone.plan.engine.fp8_cache = mix[2];
    if (mix[3]) {
      test::write_random_adapter(adapter, alone.model, seed);
      alone.adapter = adapter.path();
    }
    test::ThreadJob split = alone;
    alone.plan.engine.draft = DraftKind::None;
    split.ranks = 1 + static_cast<int>(seed % 10);
    split.threads = draw.number(1, 3);
    split.plan.stages = draw.number(1, std::min({split.ranks, 3, most_stages(alone)}));
    split.plan.step_tokens = draw.number(30, 120);
    split.plan.max_sequences = draw.number(1, 4);
    for (int rank = 0; rank < split.ranks && seed % 2 == 1; ++rank)
      split.plan.shard_ratios.push_back(draw.number(1, 4));
    split.offloaded_layers = mix[0] ? draw.number(1, 4) : 0;
    Request request = draw.request(0);
    if (mix[1]) {
      split.plan.engine.draft = drafts == DraftKind::Model ? DraftKind::Auto : drafts;
      if (drafts == DraftKind::Model)
        split.draft_model = test::fixture(test::kFamilies[seed * 7 % test::kFamilies.size()]);
      if (drafts != DraftKind::Lookup) split.plan.engine.draft_tokens = 1 + seed % 4;
      if (drafts != DraftKind::Lookup && seed % 3 > 0) split.planned_device = DeviceKind::Cuda;
      split.plan.max_sequences = draw.number(4, 16);
      make_repetitive(request);
    }
    SCOPED_TRACE(fmt::format("seed {}: {} on {} ranks", seed, alone.model.string(), split.ranks));

    const test::Outcome outcome = run_job(split, {draw.request(1), request, draw.request(2)});
    expect_same(outcome.sequences.at(0), run_job(alone, {request}).sequences.at(0));
    EXPECT_EQ(outcome.inexact, std::nullopt);
    note(outcome.plan, request, outcome.sequences.at(0));
  }

  /// Every format has met each of the four, and every mix of them has been met.
  void expect_covered(const std::set<std::string>& formats) const {
    for (const std::set<std::string>& met : formats_with_) EXPECT_EQ(met, formats);
    EXPECT_EQ(mixes_.size(), 16);
    EXPECT_THAT(temperatures_drafted_at_, testing::ElementsAre(0, 1));
    EXPECT_GT(rejected_tokens_, 0);
  }

  void expect_hits_and_misses() const {
    EXPECT_EQ(std::ranges::count(mixes_, true, [](const auto& mix) { return mix[1]; }), 8);
    EXPECT_THAT(temperatures_drafted_at_, testing::ElementsAre(0, 1));
    EXPECT_GT(rejected_tokens_, 0);
  }

 private:
  void note(const JobPlan& plan, const Request& request, const SequenceFinished& answer) {
    const std::array mix{plan.ranks.front().offloaded_layers > 0, answer.accepted_tokens > 0, plan.engine.fp8_cache,
                         !plan.adapted_modules.empty()};
    mixes_.insert(mix);
    for (size_t option = 0; option < mix.size(); ++option) {
      if (!mix[option]) continue;
      if (plan.quantised_modules.empty()) formats_with_[option].emplace(to_string(plan.engine.quantisation));
      for (const QuantisedModule& module : plan.quantised_modules) {
        formats_with_[option].emplace(common_name(module.format));
      }
    }
    if (answer.accepted_tokens > 0) temperatures_drafted_at_.insert(request.options.temperature);
    rejected_tokens_ += answer.drafted_tokens - answer.accepted_tokens;
  }

  std::set<std::array<bool, 4>> mixes_;
  std::array<std::set<std::string>, 4> formats_with_;
  std::set<std::optional<double>> temperatures_drafted_at_;
  int rejected_tokens_ = 0;
};

// Every family meets every type, and every count of ranks is met.
TEST_F(DrawnSplits, GiveTheBitsOfOneRankAloneForEveryFamilyAndWeightsOption) {
  constexpr std::array kWeights{Quantisation::None, Quantisation::Int8, Quantisation::Int4, Quantisation::None,
                                Quantisation::Fp8};
  for (unsigned seed = 0; seed < 3 * test::kFamilies.size(); ++seed) {
    expect_same_bits({.model = test::fixture(test::kFamilies[seed / 3]),
                      .plan = {.type = static_cast<DType>(seed % 3),
                               .engine = {.quantisation = kWeights[(seed + seed / 10) % kWeights.size()]}},
                      .random_weights = seed % 4 == 3},
                     seed, seed + seed / 16);
  }
  expect_covered({"auto", "int8", "int4", "fp8"});
}

// A checkpoint's second mix is the opposite of its first, so it meets all four options.
TEST_F(DrawnSplits, GiveTheBitsOfOneRankAloneForEveryStoredFormat) {
  std::vector<const char*> models(test::kQuantisedFixtures.begin(), test::kQuantisedFixtures.end());
  models.insert(models.end(), test::kGgufModels.begin(), test::kGgufModels.end());
  for (unsigned seed = 0; seed < 2 * models.size(); ++seed) {
    const unsigned model = seed / 2;
    expect_same_bits({.model = test::fixture(models[model]), .plan = {.type = static_cast<DType>(seed % 3)}}, seed,
                     seed % 2 == 0 ? model : ~model);
  }
  expect_covered({"int4", "int5", "int8", "fp8", "NVFP4", "MXFP4", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"});
}

TEST_F(DrawnSplits, GiveTheBitsOfOneRankAloneForEveryConvertedModel) {
  for (unsigned seed = 0; const char* model : test::kConvertedModels) {
    ++seed;
    expect_same_bits({.model = test::fixture(model), .plan = {.type = static_cast<DType>(seed % 3)}}, seed, seed);
  }
}

constexpr std::array kDraftedWeights{Quantisation::None, Quantisation::Int4, Quantisation::None, Quantisation::Int8,
                                     Quantisation::Fp8};

// Each family drafts for another, and has another draft for it.
TEST_F(DrawnSplits, GiveTheBitsOfOneRankAloneWithADraftModel) {
  for (unsigned seed = 0; seed < test::kFamilies.size(); ++seed) {
    expect_same_bits(
        {.model = test::fixture(test::kFamilies[seed]),
         .plan = {.type = static_cast<DType>(seed / 2 % 3), .engine = {.quantisation = kDraftedWeights[seed % 5]}}},
        seed, seed | 2, DraftKind::Model);
  }
  expect_hits_and_misses();
}

TEST_F(DrawnSplits, GiveTheBitsOfOneRankAloneWithADraftLayer) {
  const std::array<test::DraftingModel, 4> models{test::DraftingModel("qwen3.5"), test::DraftingModel("qwen3.5-moe"),
                                                  test::DraftingModel("qwen3-next", "qwen3.5-moe"),
                                                  test::DraftingModel("glm4-moe")};
  for (unsigned seed = 0; seed < 32; ++seed) {
    expect_same_bits(
        {.model = models[seed / 8].path(),
         .plan = {.type = static_cast<DType>(seed / 2 % 3), .engine = {.quantisation = kDraftedWeights[seed / 3 % 5]}},
         .random_weights = seed % 7 == 3},
        seed, seed | 2, DraftKind::Mtp);
  }
  expect_hits_and_misses();
}

// In one layer of this fixture k has another format than q, and a rank with one head of 10 puts it at column 10.
TEST(Exactness, APieceOfAnotherFormatMayStartAtAnyColumn) {
  const Request request = Draws(1).request(0, {}, 20);
  for (const DType type : {DType::Float32, DType::BFloat16}) {
    test::ThreadJob job{.model = test::fixture("quantised/compressed-bytes"), .plan = {.type = type}};
    const SequenceFinished alone = run_job(job, {request}).sequences.at(0);
    job.ranks = 4;
    expect_same(run_job(job, {request}).sequences.at(0), alone);
  }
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

// On a GPU, so many attend to their prefix together.
TEST(Exactness, ChatsThatShareALongPrefixHaveTheBitsOfEachAlone) {
  Draws draw(1);
  const Tokens shared = std::get<Tokens>(draw.request(0, {}, 270).prompt);
  std::vector<LeaderCommand> requests;
  for (RequestId id = 0; id < 90; ++id) {
    Request request = draw.request(id, shared, draw.number(1, 4));
    request.options = {.max_new_tokens = 12, .temperature = 1, .seed = id, .ignore_eos = true};
    request.paced = false;
    requests.emplace_back(std::move(request));
  }
  for (const char* family : {"llama", "gemma4-moe"}) {
    const auto run_with = [&](int sequences) {
      return run_job(
          {.model = test::fixture(family),
           .plan = {.type = DType::BFloat16, .kv_tokens = 32768, .max_sequences = sequences, .step_tokens = 270},
           .planned_device = DeviceKind::Cuda},
          requests);
    };
    const test::Outcome together = run_with(96);
    const test::Outcome apart = run_with(4);
    EXPECT_GE(together.sequences.back().cached_tokens, 256);
    for (size_t id = 0; id < requests.size(); ++id) expect_same(together.sequences.at(id), apart.sequences.at(id));
  }
}

class EveryFamily : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Exactness, EveryFamily, testing::ValuesIn(test::kFamilies), test::FamilyName());

// Windows of 21 have pages of their own here, and recurrent layers need snapshots for all three.
TEST_P(EveryFamily, KeepsItsBitsThroughPrefixHitsPreemptionAndRejectedDrafts) {
  const std::vector<LeaderCommand> requests = long_repetitive_chats();
  const test::ThreadJob roomy{.model = test::fixture(GetParam()), .plan = {.type = DType::BFloat16}};
  const test::Outcome expected = run_job(roomy, requests);
  const test::Outcome outcome = run_job({.model = roomy.model,
                                         .ranks = 2,
                                         .plan = {.type = DType::BFloat16,
                                                  .stages = std::min(2, most_stages(roomy)),
                                                  .context = 340,
                                                  .kv_tokens = 480,
                                                  .max_sequences = 3,
                                                  .step_tokens = 40,
                                                  .engine = {.draft = DraftKind::Lookup}},
                                         .planned_device = DeviceKind::Cuda,
                                         .make_drafter = [&] { return std::make_unique<test::Oracle>(expected, 3); }},
                                        requests);
  ASSERT_EQ(outcome.sequences.size(), requests.size());
  for (size_t id = 0; id < requests.size(); ++id) expect_same(outcome.sequences[id], expected.sequences.at(id));
  EXPECT_GT(outcome.preemptions, 0);
  EXPECT_THAT(outcome.sequences, testing::Contains(testing::Field(&SequenceFinished::cached_tokens, 144)));
  EXPECT_THAT(outcome.sequences, testing::Contains(testing::Field(&SequenceFinished::accepted_tokens, testing::Gt(0))));
  EXPECT_TRUE(std::ranges::any_of(outcome.sequences,
                                  [](const auto& each) { return each.drafted_tokens > each.accepted_tokens; }));
}

TEST(Exactness, DraftersKeepTheBitsThroughPrefixHitsPreemptionAndAResumedAnswer) {
  std::vector<LeaderCommand> requests = long_repetitive_chats();
  const test::DraftingModel model("qwen3.5");
  const test::Outcome expected = run_job({test::fixture("qwen3.5")}, requests);
  std::vector<AnswerToken>& begun = std::get<Request>(requests[0]).begun.emplace_back().answer;
  for (const TokenGenerated& piece : expected.pieces) {
    if (piece.request == 0 && begun.size() < 40) begun.push_back(piece.token.value());
  }
  for (const auto& [has_model, stages] : {std::pair(false, 1), {false, 2}, {true, 1}, {true, 2}}) {
    const test::Outcome outcome =
        run_job({.model = model.path(),
                 .ranks = 3,
                 .plan = {.stages = stages,
                          .context = 340,
                          .kv_tokens = 480,
                          .max_sequences = 4,
                          .step_tokens = 40,
                          .engine = {.draft = has_model ? DraftKind::Auto : DraftKind::Mtp, .draft_tokens = 3}},
                 .draft_model = has_model ? test::fixture("qwen3-next") : "",
                 .planned_device = DeviceKind::Cuda},
                requests);
    for (size_t id = 0; id < requests.size(); ++id) expect_same(outcome.sequences.at(id), expected.sequences.at(id));
    EXPECT_GT(outcome.preemptions, 0);
    EXPECT_THAT(outcome.sequences, testing::Contains(testing::Field(&SequenceFinished::cached_tokens, 144)));
    EXPECT_GT(outcome.sequences.at(0).accepted_tokens, 0);
    EXPECT_GT(outcome.sequences.at(0).drafted_tokens, outcome.sequences.at(0).accepted_tokens);
  }
}

TEST(Exactness, AnFp8CacheChangesTheBitsButNotWithTheSplitChunksDraftsOrAReusedPrefix) {
  Draws draw(1);
  const Tokens shared = std::get<Tokens>(draw.request(0, {}, 40).prompt);
  Request request = draw.request(1, shared, 30);
  make_repetitive(request);
  for (const DType type : {DType::Float32, DType::BFloat16, DType::Float16}) {
    test::ThreadJob job{.model = test::fixture("mistral"), .plan = {.type = type}};
    const SequenceFinished full = run_job(job, {request}).sequences.at(0);
    job.plan.engine.fp8_cache = true;
    const SequenceFinished alone = run_job(job, {request}).sequences.at(0);
    EXPECT_NE(alone.logits_digest, full.logits_digest);

    job.ranks = 3;
    job.plan.step_tokens = 20;
    job.plan.engine.draft = DraftKind::Lookup;
    const SequenceFinished split = run_job(job, {draw.request(0, shared, 30), request}).sequences.at(1);
    expect_same(split, alone);
    EXPECT_GT(split.cached_tokens, 0);
    EXPECT_GT(split.accepted_tokens, 0);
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
