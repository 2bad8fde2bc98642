#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "engine/base/json.h"
#include "engine/inference/runtime/requests/input_processor.h"
#include "engine/os/files.h"
#include "engine/os/model_files.h"
#include "tests/inference/runtime/thread_job.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

using test::run_job;
using testing::HasSubstr;
using Tokens = std::vector<TokenId>;

class FromText : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Generation, FromText, testing::Values("gpt2", "llama"));

TEST_P(FromText, MatchesTransformers) {
  const Json cases = read_json_file(test::fixture(GetParam()) / "reference.json")["cases"];
  std::vector<LeaderCommand> requests;
  for (const Json& reference : cases) {
    requests.emplace_back(Request{std::ssize(requests),
                                  reference["prompt"].get<std::string>(),
                                  {.max_new_tokens = 32, .temperature = 0, .ignore_eos = true}});
  }
  const test::Outcome outcome = run_job({test::fixture(GetParam())}, requests);
  ASSERT_EQ(outcome.sequences.size(), cases.size());
  for (const SequenceFinished& sequence : outcome.sequences) {
    const Json& reference = cases[sequence.request];
    EXPECT_EQ(sequence.prompt_tokens, reference["prompt_tokens"].get<Tokens>());
    EXPECT_EQ(sequence.tokens, reference["tokens"].get<Tokens>());
    EXPECT_THAT(sequence.logprobs,
                testing::Pointwise(testing::DoubleNear(1e-3), reference["logprobs"].get<std::vector<double>>()));
  }
}

SequenceFinished generate(GenerationOptions options, const std::filesystem::path& model = test::fixture("gpt2")) {
  const test::Outcome outcome = run_job({model}, {Request{0, Tokens{5, 17, 9}, std::move(options)}});
  EXPECT_EQ(outcome.streamed_text, outcome.sequences.at(0).text);
  return outcome.sequences.at(0);
}

TEST(Generation, AnEndTokenIsInTheTokensAndNotInTheText) {
  const SequenceFinished free = generate({.max_new_tokens = 8});
  EXPECT_EQ(free.reason, FinishReason::Length);
  const SequenceFinished ended = generate({.max_new_tokens = 8, .eos_tokens = {free.tokens[0]}});
  EXPECT_EQ(ended.reason, FinishReason::Stop);
  EXPECT_EQ(ended.tokens, Tokens{free.tokens[0]});
  EXPECT_EQ(ended.text, "");
  EXPECT_NE(ended.logits_digest, free.logits_digest);

  const SequenceFinished held = generate({.max_new_tokens = 4, .min_length = 50, .eos_tokens = {free.tokens[0]}});
  EXPECT_EQ(held.tokens.size(), 4) << "the maximum wins";
  EXPECT_THAT(held.tokens, testing::Not(testing::Contains(free.tokens[0])));
}

TEST(Generation, DefaultsComeFromTheGenerationConfig) {
  const test::TempFolder model;
  std::filesystem::copy(test::fixture("gpt2"), model.path());
  const SequenceFinished sampled = generate({.max_new_tokens = 8, .temperature = 1.5, .top_k = 9, .seed = 7});
  model.write("generation_config.json",
              fmt::format(R"({{"do_sample": true, "temperature": 1.5, "top_k": 9, "eos_token_id": [502, {}]}})",
                          sampled.tokens[2]));
  const SequenceFinished by_default = generate({.max_new_tokens = 8, .seed = 7}, model.path());
  EXPECT_EQ(by_default.tokens,
            Tokens(sampled.tokens.begin(), std::ranges::find(sampled.tokens, sampled.tokens[2]) + 1));
  EXPECT_NE(generate({.max_new_tokens = 8, .temperature = 1.5, .top_k = 9, .seed = 8}).tokens, sampled.tokens);
}

TEST(Generation, TheGenerationConfigMustBeShortAndLieInTheModelsFolder) {
  const test::TempFolder model;
  std::filesystem::copy(test::fixture("gpt2"), model.path());
  const std::filesystem::path file = model.path() / "generation_config.json";
  const auto read = [&] { return InputProcessor(model.path(), JobPlan{}).has_chat_template(); };

  model.write("generation_config.json", "{}" + std::string(kMaxConfigBytes, ' '));
  EXPECT_THAT(read, test::FailsWith(ErrorKind::BadInput, "longer than the limit of 4.0 MiB"));
  for (const auto& [target, cause] : {std::pair(test::fixture("llama") / "config.json", "outside the model's folder"),
                                      std::pair(model.path() / "absent.json", "No such file")}) {
    std::filesystem::remove(file);
    std::filesystem::create_symlink(target, file);
    EXPECT_THAT(read, test::FailsWith(ErrorKind::BadInput, cause));
  }
}

TEST(Generation, EndsAtTheContext) {
  const Request request{0, Tokens(30, 1), {.max_new_tokens = 1000, .ignore_eos = true}};
  EXPECT_EQ(
      run_job({.model = test::fixture("llama"), .plan = {.context = 40}}, {request}).sequences.at(0).tokens.size(), 10);
}

TEST(Generation, ASmallCacheQueuesAndBadRequestsFailAlone) {
  const GenerationOptions options{.max_new_tokens = 10, .ignore_eos = true};
  const test::Outcome outcome = run_job(
      {.model = test::fixture("gpt2"), .plan = {.context = 200, .kv_tokens = 64}},
      {Request{0, Tokens(20, 1), options}, Request{1, Tokens(20, 1), options}, Request{2, Tokens(20, 1), options},
       Request{3, Tokens(100, 1), options}, Request{4, Tokens(200, 1), options}, Request{5, Tokens{503}, options},
       Request{6, std::string(), options}, Request{7, std::vector<ChatMessage>{{"user", "Hello"}}, options},
       Request{8, Tokens{1}, {.top_p = 2}}, Request{10, Tokens{1}}, Request{9, Tokens{1}, options}, CancelRequest{9}});
  ASSERT_EQ(outcome.sequences.size(), 4);
  EXPECT_EQ(outcome.sequences[2].logits_digest, outcome.sequences[0].logits_digest);
  EXPECT_EQ(outcome.sequences[3].reason, FinishReason::Cancelled);
  std::vector<std::string> messages;
  for (const RequestFailed& failed : outcome.failures) {
    EXPECT_EQ(failed.failure.kind, ErrorKind::BadInput);
    messages.push_back(failed.failure.message);
  }
  EXPECT_THAT(messages, testing::ElementsAre(HasSubstr("KV cache of 109 tokens"), HasSubstr("prompt is too long"),
                                             HasSubstr("token 503 is outside"), HasSubstr("prompt is empty"),
                                             HasSubstr("no chat template"), HasSubstr("top-p must be from 0 to 1"),
                                             HasSubstr("KV cache of 199 tokens")));
}

}  // namespace
}  // namespace lockstep
