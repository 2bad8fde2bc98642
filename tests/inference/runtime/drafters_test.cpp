// Draft layers and draft models. exactness_test.cpp has them on drawn splits.

#include <numeric>

#include <gmock/gmock.h>

#include "engine/inference/model/description.h"
#include "engine/inference/runtime/speculation/acceptance.h"
#include "tests/inference/runtime/drafting_model.h"
#include "tests/inference/runtime/thread_job.h"
#include "tests/support/device.h"
#include "tests/support/families.h"
#include "tests/support/wrapped_backend.h"

namespace lockstep {
namespace {

using test::run_job;
using Tokens = std::vector<TokenId>;

constexpr EngineOptions kThreeFromLayer{.draft = DraftKind::Mtp, .draft_tokens = 3};

/// What a job's drafter has done.
struct DrafterLog {
  std::vector<LogitSummary> last_rows;  ///< Of each pass.
  int64_t allocated_bytes = 0;
};

class LoggedDrafter final : public test::WrappedBackend {
 public:
  LoggedDrafter(std::unique_ptr<Backend> inner, DrafterLog& log) : WrappedBackend(std::move(inner)), log_(log) {}

  void* allocate(int64_t bytes) override {
    log_.allocated_bytes += bytes;
    return WrappedBackend::allocate(bytes);
  }

  std::vector<LogitSummary> logit_summaries() override {
    std::vector<LogitSummary> summaries = WrappedBackend::logit_summaries();
    log_.last_rows.push_back(summaries.back());
    return summaries;
  }

 private:
  DrafterLog& log_;
};

test::ThreadJob logged(test::ThreadJob job, DrafterLog& log) {
  job.make_backend = [&log](const BackendSetup& setup, Recorder& recorder) -> std::unique_ptr<Backend> {
    std::unique_ptr<Backend> backend = test::make_test_backend(setup, recorder);
    return setup.skips_recording ? std::make_unique<LoggedDrafter>(std::move(backend), log) : std::move(backend);
  };
  return job;
}

Request long_answer(RequestId id, int prompt_tokens, int new_tokens, double temperature = 1) {
  Tokens prompt(prompt_tokens);
  std::iota(prompt.begin(), prompt.end(), static_cast<TokenId>(id));
  return {id, prompt, {.max_new_tokens = new_tokens, .temperature = temperature, .seed = id, .ignore_eos = true}};
}

class DraftLayer : public testing::TestWithParam<const char*> {
 protected:
  /// Runs the reference's request, and follows its answer step by step through the drafter's passes.
  void expect_reference(test::ThreadJob job) const {
    Request request{0, reference_["prompt"].get<Tokens>(), {.max_new_tokens = answer_.size(), .ignore_eos = true}};
    for (const TokenId token : reference_["favoured"]) request.options.logit_bias.push_back({token, 100});
    request.options.frequency_penalty = reference_["frequency_penalty"];
    job.model = model_.path();
    job.plan.type = DType::Float32;
    job.plan.engine = kThreeFromLayer;
    DrafterLog log;
    const SequenceFinished result = run_job(logged(job, log), {request}).sequences.at(0);
    ASSERT_EQ(result.tokens, answer_);

    size_t passes = 0;
    int accepted = 0;
    for (size_t length = 1; length + 1 < answer_.size(); ++length) {
      const nlohmann::json& guesses = reference_["guesses"][length - 1];
      const size_t count = std::min(guesses.size(), answer_.size() - length - 1);
      for (size_t depth = 0; depth < count; ++depth) {
        SCOPED_TRACE(fmt::format("guess {} after {} tokens", depth, length));
        const LogitSummary& summary = log.last_rows.at(passes++);
        EXPECT_NEAR(summary.best_logit, guesses[depth]["best_logit"], 2e-4);
        EXPECT_NEAR(summary.log_sum_exp, guesses[depth]["log_sum_exp"], 2e-4);
      }
      for (size_t depth = 0; depth < count && guesses[depth]["token"] == answer_[length]; ++depth, ++length) ++accepted;
    }
    EXPECT_EQ(passes, log.last_rows.size());
    EXPECT_EQ(result.accepted_tokens, accepted);
    EXPECT_GT(accepted, 0);
  }

 private:
  test::DraftingModel model_{GetParam()};
  nlohmann::json reference_ =
      nlohmann::json::parse(read_file(test::fixture(fmt::format("drafts/{}.json", GetParam()))));
  Tokens answer_ = reference_["answer"];
};
INSTANTIATE_TEST_SUITE_P(Drafters, DraftLayer, testing::Values("qwen3.5", "qwen3.5-moe", "glm4-moe"),
                         test::FamilyName());

TEST_P(DraftLayer, GuessesAsTheReferenceDoes) { expect_reference({}); }

TEST_P(DraftLayer, DoesSoAfterChunksInBucketsAndWithEndsOfItsOwn) {
  expect_reference({.plan = {.step_tokens = 16}, .planned_device = DeviceKind::Cuda});
  expect_reference({.ranks = 2, .plan = {.stages = 2, .step_tokens = 20}, .planned_device = DeviceKind::Cuda});
  expect_reference({.ranks = 3});
}

TEST(Drafters, ALayerIsFoundOnlyWhereAllOfItCanBeLoaded) {
  const auto has_layer = [](const std::filesystem::path& model) {
    return describe_model(model, WeightSource::Checkpoint).draft.has_value();
  };
  EXPECT_TRUE(has_layer(test::DraftingModel("qwen3-next", "qwen3.5-moe").path()));
  EXPECT_FALSE(has_layer(test::DraftingModel("qwen3.5", "qwen3.5-moe").path())) << "it lacks the MLP";
  EXPECT_TRUE(describe_model(test::fixture("glm4-moe"), WeightSource::None).draft) << "its config declares one";
  EXPECT_FALSE(has_layer(test::fixture("glm4-moe")));
}

TEST(Drafters, ALayerFindsAReusedPrefixInItsOwnCache) {
  const test::DraftingModel model("glm4-moe");
  DrafterLog log;
  // The cache holds one of them at a time.
  const test::Outcome outcome =
      run_job(logged({.model = model.path(), .plan = {.context = 96, .kv_tokens = 96, .engine = kThreeFromLayer}}, log),
              {long_answer(0, 81, 5, 0), Request{1, long_answer(0, 81, 5).prompt, long_answer(0, 81, 5, 0).options}});
  EXPECT_EQ(outcome.sequences.at(1).cached_tokens, 80);
  const size_t passes = log.last_rows.size() / 2;
  ASSERT_GT(passes, 0);
  for (size_t pass = 0; pass < passes; ++pass)
    EXPECT_EQ(log.last_rows[pass].digest, log.last_rows[passes + pass].digest);
}

TEST(Drafters, NaNInALayerOnlyStopsItsDrafts) {
  const test::DraftingModel model("qwen3.5-moe");
  const std::vector<LeaderCommand> requests{long_answer(0, 30, 20)};
  const SequenceFinished plain = run_job({test::fixture("qwen3.5-moe")}, requests).sequences.at(0);
  model.poison("mtp.layers.0.self_attn.v_proj.weight");
  DrafterLog log;
  const test::Outcome outcome =
      run_job(logged({.model = model.path(), .ranks = 2, .plan = {.engine = kThreeFromLayer}}, log), requests);
  test::expect_same(outcome.sequences.at(0), plain);
  EXPECT_EQ(outcome.sequences.at(0).drafted_tokens, 0);
  EXPECT_THAT(log.last_rows, testing::ElementsAre(testing::Field(&LogitSummary::finite, false)));
}

class OwnDraftModel : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Drafters, OwnDraftModel, testing::Values("llama", "gemma3", "qwen3.5-moe"),
                         test::FamilyName());

// It computes the model's bits, so a miss would show a wrong page, window, state, penalty or random draw.
TEST_P(OwnDraftModel, IsNeverWrong) {
  std::vector<LeaderCommand> requests;
  for (RequestId id = 0; id < 4; ++id) {
    Request request = long_answer(0, 90 + 20 * static_cast<int>(id), 80, id == 0 ? 0 : 1);
    request.id = id;
    request.options.repetition_penalty = 1.3;
    requests.emplace_back(request);
  }
  const test::Outcome plain = run_job({test::fixture(GetParam())}, requests);
  for (const DeviceKind device : {DeviceKind::Cpu, DeviceKind::Cuda}) {
    const test::Outcome outcome = run_job(
        {.model = test::fixture(GetParam()),
         .ranks = 3,
         .plan = {.stages = 2, .context = 256, .kv_tokens = 512, .step_tokens = 40, .engine = {.draft_tokens = 4}},
         .draft_model = test::fixture(GetParam()),
         .planned_device = device},
        requests);
    for (size_t id = 0; id < requests.size(); ++id) {
      const SequenceFinished& sequence = outcome.sequences.at(id);
      test::expect_same(sequence, plain.sequences.at(id));
      EXPECT_GT(sequence.accepted_tokens, 0);
      EXPECT_EQ(sequence.accepted_tokens, sequence.drafted_tokens);
    }
  }
}

TEST(Drafters, AModelMayHaveFewerPositionsAndTokensThanTheText) {
  const test::TempFolder draft;
  nlohmann::json config = nlohmann::json::parse(read_file(test::fixture("gpt2/config.json")));
  config["n_positions"] = 40;
  config["vocab_size"] = 100;
  draft.write("config.json", config.dump());
  test::ThreadJob job{.model = test::fixture("gpt2"), .random_weights = true};
  const SequenceFinished plain = run_job(job, {long_answer(90, 20, 60)}).sequences.at(0);
  job.draft_model = draft.path();
  job.plan.engine.draft_tokens = 2;
  const SequenceFinished drafted = run_job(job, {long_answer(90, 20, 60)}).sequences.at(0);
  test::expect_same(drafted, plain);
  EXPECT_THAT(drafted.drafted_tokens, testing::AllOf(testing::Gt(0), testing::Lt(40)));
}

// Ninety-six layers make a draft layer cheap enough to pay, if it is right.
TEST(Drafters, ALayerIsOnByDefaultAndDraftsOnlyWhileItsGuessesHit) {
  if (!test::on_cpu()) GTEST_SKIP() << "On a GPU, so small a model's step takes no longer than a guess.";
  const test::TempFolder model;
  nlohmann::json config = nlohmann::json::parse(read_file(test::fixture("glm4-moe/config.json")));
  config.update({{"num_hidden_layers", 96}, {"first_k_dense_replace", 96}, {"intermediate_size", 1024}});
  model.write("config.json", config.dump());
  const auto passes_and_hits = [&](const Request& request) {
    DrafterLog log;
    const test::Outcome outcome = run_job(logged({.model = model.path(), .random_weights = true}, log), {request});
    EXPECT_EQ(outcome.plan.engine.draft, DraftKind::Mtp);
    return std::pair(log.last_rows.size(), outcome.sequences.at(0).accepted_tokens);
  };
  Request request = long_answer(0, 10, 200, 0);
  request.options.repetition_penalty = 2;
  EXPECT_THAT(passes_and_hits(request), testing::Pair(testing::AllOf(testing::Gt(0), testing::Lt(30)), testing::_));
  request.options.logit_bias = {{7, 100}};
  EXPECT_GT(passes_and_hits(request).second, 150);
}

TEST(Drafters, AllocateNoMoreThanThePlanCounts) {
  const test::DraftingModel model("qwen3.5");
  for (const int ranks : {1, 2}) {
    test::ThreadJob job{.model = model.path(), .ranks = ranks, .plan = {.engine = {.draft = DraftKind::None}}};
    const JobPlan plain = run_job(job, {}).plan;
    job.plan.engine.draft = DraftKind::Mtp;
    DrafterLog log;
    const JobPlan plan = run_job(logged(job, log), {}).plan;
    const MemoryPlan& with = plan.ranks[plan.leader()].memory;
    const MemoryPlan& without = plain.ranks[plan.leader()].memory;
    const int64_t kept = with.weight_bytes + with.kv_bytes - without.weight_bytes - without.kv_bytes;
    EXPECT_GT(log.allocated_bytes, kept);
    EXPECT_LE(log.allocated_bytes, kept + with.workspace_bytes - without.workspace_bytes);
  }
}

TEST(Acceptance, ASequenceStartsFromItsJobsRatesAndMissesAreForgotten) {
  Acceptance job;
  Acceptance first(&job);
  const double hoped = first.at_depth(0);
  for (int guess = 0; guess < 20; ++guess) first.note(0, 0.1, false);
  EXPECT_LT(first.at_depth(0), 0.05);
  EXPECT_LT(first.at_probability(0.2), 0.05);
  EXPECT_GT(first.at_probability(0.95), 0.9);
  EXPECT_LT(Acceptance(&job).at_depth(0), 0.1);
  first.fade(5000);
  EXPECT_NEAR(first.at_depth(0), hoped, 0.01);
}

}  // namespace
}  // namespace lockstep
