#include <gtest/gtest.h>

#include "engine/inference/runtime/requests/input_thread.h"
#include "engine/inference/runtime/requests/logit_processor.h"
#include "tests/inference/runtime/thread_job.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

using Tokens = std::vector<TokenId>;

InputProcessor llama_input_processor(int context) {
  return {test::fixture("llama"), JobPlan{.vocabulary = 499, .context = context, .kv_tokens = context}};
}

TEST(InputProcessor, RefusesAHugePromptByItsSizeAndTakesAnEarlierEncoding) {
  const InputProcessor processor = llama_input_processor(100);
  Request request{0, std::string(300 << 10, 'x')};
  EXPECT_THAT([&] { processor.accept(request); },
              test::FailsWith(ErrorKind::BadInput, "300.0 KiB of text are far more"));
  request = {.prompt = std::vector<ChatMessage>{{"user", "Hi"}}};
  set_encoded_prompt(request, {5, 6});
  EXPECT_EQ(processor.accept(request).prompt, (Tokens{5, 6}));
  EXPECT_TRUE(processor.accept(request).is_chat);
}

TEST(InputProcessor, RefusesAConversionWhoseResultWouldNotFitAFrame) {
  const InputProcessor processor{test::fixture("gpt2"), JobPlan{.vocabulary = 503, .context = 1 << 20}};
  const auto converting = [&](size_t tokens, RequestKind kind) {
    return [&processor, tokens, kind] { processor.accept({.prompt = Tokens(tokens, 502), .kind = kind}); };
  };
  EXPECT_NO_THROW(converting(1 << 20, RequestKind::Tokenize)());
  EXPECT_THAT(converting((1 << 20) + 1, RequestKind::Tokenize), test::FailsWith(ErrorKind::BadInput, "1,048,576"));
  EXPECT_THAT(converting(400'000, RequestKind::Detokenize), test::FailsWith(ErrorKind::BadInput, "4.0 MiB"));
}

TEST(InputThread, GivesEachRequestOneResultUnlessItIsWithdrawn) {
  const InputProcessor processor = llama_input_processor(100);
  InputThread thread(processor);
  for (RequestId id = 0; id < 30; ++id) thread.submit({id, std::string(id % 2 == 0 ? 10 : 5000, 'x')});
  for (RequestId id = 0; id < 30; id += 3) thread.withdraw(id);
  std::map<RequestId, ProcessedInput> results;
  while (results.size() < 20) results.merge(thread.take(std::chrono::seconds(1)));
  for (const auto& [id, result] : results) {
    EXPECT_NE(id % 3, 0);
    EXPECT_EQ(std::holds_alternative<Task>(result), id % 2 == 0) << id;
  }
}

TEST(Leader, RequestsThatPassTheInputThreadEndLikeAnyOthers) {
  const GenerationOptions options{.max_new_tokens = 4, .ignore_eos = true};
  std::vector<LeaderCommand> commands{Request{0, Tokens{5, 17}, options}};
  for (RequestId id = 1; id < 4; ++id) commands.emplace_back(Request{id, std::string(256 << 10, 'x'), options});
  commands.emplace_back(Request{4, "Hello", options});
  commands.emplace_back(Request{5, "Hello", {.sequences = 2}});
  commands.emplace_back(CancelRequest{5});
  const test::Outcome outcome = test::run_job({test::fixture("llama")}, commands);
  EXPECT_EQ(outcome.failures.size(), 3);
  ASSERT_EQ(outcome.sequences.size(), 4);
  test::expect_same(outcome.sequences[1],
                    test::run_job({test::fixture("llama")}, {Request{4, "Hello", options}}).sequences.at(0));
  EXPECT_EQ(outcome.sequences[3].reason, FinishReason::Cancelled);
}

TEST(LogitProcessor, PresenceAndFrequencyCountTheAnswerAndItsDraftButNotThePrompt) {
  const InputProcessor processor = llama_input_processor(100);
  const Task task = processor.accept(
      {0,
       Tokens{9, 7, 9},
       {.repetition_penalty = 2, .presence_penalty = 1, .frequency_penalty = 0.25, .logit_bias = {{8, 10}}}});
  LogitProcessor logits(task);
  for (const TokenId token : {8, 7, 8}) logits.accept(token);
  const auto shifts_after = [&](const Tokens& tokens) {
    const LogitEdits edits = logits.edits_after(tokens, 0).value_or(LogitEdits{});
    std::map<TokenId, double> shifts;
    for (const auto& [token, amount] : edits.shifts) shifts[token] = amount;
    return std::pair(edits.penalized, shifts);
  };
  using Shifts = std::map<TokenId, double>;
  EXPECT_EQ(shifts_after({9, 7, 9, 8, 7, 8, 7, 3}),
            std::pair(Tokens{3, 7, 8, 9}, Shifts{{3, -1.25}, {7, -1.5}, {8, 8.5}}));
  EXPECT_EQ(shifts_after({9, 7, 9, 8, 7, 8}), std::pair(Tokens{7, 8, 9}, Shifts{{7, -1.25}, {8, 8.5}}));
}

}  // namespace
}  // namespace lockstep
