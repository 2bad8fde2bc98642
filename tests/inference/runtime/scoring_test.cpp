#include <algorithm>

#include <gmock/gmock.h>

#include "tests/inference/runtime/thread_job.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

using test::run_job;

/// Each position's token and the most likely ones, with every bit of their scores.
std::string spelt_scores(const TokenScores& scores) {
  std::string text = fmt::format("{} {:a}", scores.chosen.token, scores.chosen.logprob);
  for (const ScoredToken& likely : scores.top_k) text += fmt::format(", {} {:a}", likely.token, likely.logprob);
  return text;
}

std::vector<std::string> prompt_scores_of(const test::Outcome& outcome, RequestId request) {
  std::vector<std::string> all;
  for (const PromptScored& scored : outcome.prompt_scores) {
    if (scored.request != request) continue;
    EXPECT_EQ(scored.position, all.size());
    all.push_back(spelt_scores(scored.scores));
  }
  return all;
}

using PromptScores = testing::TestWithParam<const char*>;

TEST_P(PromptScores, HaveTheBitsOfDecodingOnAnySplitAndInAnyCompany) {
  const test::ThreadJob alone{test::fixture(GetParam())};
  const GenerationOptions sampled{
      .max_new_tokens = 90, .temperature = 1, .seed = 3, .ignore_eos = true, .top_logprobs = 2};
  const test::Outcome decoded = run_job(alone, {Request{0, std::vector<TokenId>{5}, sampled}});
  std::vector<TokenId> text{5};
  std::vector<std::string> expected{"5 0x0p+0"};
  for (const TokenGenerated& piece : decoded.pieces) {
    text.push_back(piece.scores.value().chosen.token);
    expected.push_back(spelt_scores(piece.scores.value()));
  }

  const Request plain{0, text, {.max_new_tokens = 4}};
  const Request answered{1, text, {.max_new_tokens = 4, .prompt_logprobs = 2}};
  const Request unanswered{2, text, {.max_new_tokens = 0, .prompt_logprobs = 2}};
  // The last is too small for all three, and the others let the first leave its prefix in the cache.
  const std::vector<test::ThreadJob> jobs{
      {.plan = {.max_sequences = 1}},
      {.ranks = 3, .plan = {.max_sequences = 7, .step_tokens = 20}},
      {.ranks = 3, .plan = {.stages = 2, .max_sequences = 16}},
      {.plan = {.context = 112, .kv_tokens = 128, .max_sequences = 4, .step_tokens = 8}}};
  for (test::ThreadJob job : jobs) {
    job.model = alone.model;
    const test::Outcome outcome = run_job(job, {plain, answered, unanswered});
    EXPECT_THAT(prompt_scores_of(outcome, 0), testing::IsEmpty());
    EXPECT_EQ(prompt_scores_of(outcome, 1), expected);
    EXPECT_EQ(prompt_scores_of(outcome, 2), expected);
    EXPECT_EQ(outcome.sequences.at(1).logits_digest, outcome.sequences.at(0).logits_digest);
    EXPECT_THAT(outcome.sequences.at(2).tokens, testing::IsEmpty());
    EXPECT_EQ(outcome.sequences.at(2).reason, FinishReason::Length);
  }
}

INSTANTIATE_TEST_SUITE_P(Scoring, PromptScores, testing::Values("llama", "gemma4", "qwen3.5-moe"));

TEST(Scoring, APromptMayHaveOneTokenOrFillTheContext) {
  const GenerationOptions options{.max_new_tokens = 0, .prompt_logprobs = 0};
  const test::Outcome outcome =
      run_job({.model = test::fixture("llama"), .plan = {.context = 32}},
              {Request{0, std::vector<TokenId>(1, 7), options}, Request{1, std::vector<TokenId>(32, 7), options},
               Request{2, std::vector<TokenId>(33, 7), options}});
  EXPECT_EQ(prompt_scores_of(outcome, 0).size(), 1);
  EXPECT_EQ(prompt_scores_of(outcome, 1).size(), 32);
  ASSERT_EQ(outcome.failures.size(), 1);
  EXPECT_EQ(outcome.failures[0].failure.code, ErrorCode::PromptTooLong);
}

}  // namespace
}  // namespace lockstep
