#include <atomic>
#include <future>
#include <thread>

#include <gmock/gmock.h>

#include "engine/inference/runtime/requests/input_processor.h"
#include "engine/inference/runtime/requests/output_thread.h"
#include "tests/inference/runtime/thread_job.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using Tokens = std::vector<TokenId>;

class OutputProcessorTest : public testing::Test {
 protected:
  Tokens encode(std::string_view text) const { return input.tokenizer()->encode(text, SpecialTokens::Without); }

  /// The reports for a request whose first sequence gets these tokens, and is then cancelled.
  std::vector<RankReport> cancel_after(const Request& request, const Tokens& tokens) {
    std::vector<Output> outputs{std::make_shared<const Task>(input.accept(request))};
    for (const TokenId token : tokens) outputs.emplace_back(TokenGenerated{.token = AnswerToken{token}});
    outputs.emplace_back(SequenceFinished{.reason = FinishReason::Cancelled});
    return output.process(std::move(outputs));
  }

  const InputProcessor input{test::fixture("gpt2"), JobPlan{.vocabulary = 503, .context = 100, .kv_tokens = 100}};
  OutputProcessor output{input.tokenizer()};
};

TEST_F(OutputProcessorTest, ACancelledAnswerGetsTheTextThatWasHeldBack) {
  const Tokens tokens = encode("one two");
  const std::vector<RankReport> reports = cancel_after({0, Tokens{5, 17}, {.stop = {"two three"}}}, tokens);
  ASSERT_EQ(reports.size(), tokens.size() + 3);
  EXPECT_TRUE(std::holds_alternative<RequestAccepted>(reports.front()));
  EXPECT_THAT(std::get<TokenGenerated>(reports[1]).prompt_tokens, ElementsAre(5, 17));
  const auto& rest = std::get<TokenGenerated>(reports[tokens.size() + 1]);
  EXPECT_EQ(rest.text, "two");
  EXPECT_FALSE(rest.token);
  EXPECT_EQ(std::get<SequenceFinished>(reports.back()).text, "one two");
  EXPECT_THAT(std::get<SequenceFinished>(reports.back()).prompt_tokens, testing::IsEmpty());
}

TEST_F(OutputProcessorTest, ABegunAnswerIsInTheResultAndIsNotStreamedAgain) {
  Request request{.prompt = Tokens{5, 17}, .begun = {{0}}};
  for (const TokenId token : encode("one two")) request.begun[0].answer.push_back({token});
  const std::vector<RankReport> reports = cancel_after(request, {});
  ASSERT_EQ(reports.size(), 2);
  EXPECT_EQ(std::get<SequenceFinished>(reports.back()).text, "one two");
  EXPECT_THAT(std::get<SequenceFinished>(reports.back()).prompt_tokens, ElementsAre(5, 17));
}

TEST_F(OutputProcessorTest, SpellsScoredTokens) {
  const TokenId chosen = encode("a").at(0);
  const TokenScores scores{{chosen}, {{encode("b").at(0)}, {chosen}}};
  const std::vector<RankReport> reports =
      output.process({std::make_shared<const Task>(input.accept({0, Tokens{5}})),
                      TokenGenerated{.scores = scores, .token = AnswerToken{chosen}}});
  const TokenScores spelt = std::get<TokenGenerated>(reports.at(1)).scores.value_or(TokenScores{});
  EXPECT_EQ(spelt.chosen.bytes + spelt.top_k.at(0).bytes + spelt.top_k.at(1).bytes, "aba");
}

TEST_F(OutputProcessorTest, LetsGoOfATaskThatHasEndedOrFailed) {
  const auto task = std::make_shared<const Task>(input.accept({0, Tokens{5}, {.sequences = 2}}));
  output.process({task, SequenceFinished{.sequence = 1}});
  EXPECT_EQ(task.use_count(), 2);
  output.process({SequenceFinished{.sequence = 0}});
  EXPECT_EQ(task.use_count(), 1);
  output.process({task, TokenGenerated{.token = AnswerToken{5}}, RequestFailed{}});
  EXPECT_EQ(task.use_count(), 1);
}

/// Hands each message to a function.
class ReaderLink final : public RankLink {
 public:
  using Reader = std::function<void(const std::vector<RankReport>&)>;

  explicit ReaderLink(Reader reader) : reader_(std::move(reader)) {}

  void report(std::vector<RankReport> reports) override { reader_(reports); }

  void publish(const std::string& /*key*/, const std::string& /*value*/) override {}
  std::string await(const std::string& /*key*/) override { return {}; }
  std::optional<LeaderCommand> next_command(std::chrono::milliseconds /*timeout*/) override { return std::nullopt; }
  void report_ready(RankReady /*ready*/) override {}
  bool closed() override { return false; }

 private:
  Reader reader_;
};

TEST(OutputThread, IsCongestedBehindAStalledReaderAndLosesNothing) {
  std::promise<void> resume;
  const std::shared_future<void> resumed = resume.get_future().share();
  int received = 0;
  ReaderLink link([&](const std::vector<RankReport>& reports) {
    resumed.wait();
    for (const RankReport& report : reports) EXPECT_EQ(std::get<PrefillProgress>(report).done_tokens, received++);
  });
  {
    OutputThread thread(nullptr, link);
    for (int step = 0; step < kMaxUnsentReports; ++step) {
      EXPECT_FALSE(thread.congested());
      thread.add(PrefillProgress{.done_tokens = step});
      thread.flush();
    }
    EXPECT_TRUE(thread.congested());
    resume.set_value();
    while (thread.congested()) std::this_thread::yield();
  }
  EXPECT_EQ(received, kMaxUnsentReports);
}

TEST(OutputThread, CutsAStepOfLongResultsIntoSeveralMessages) {
  std::vector<size_t> sizes;
  ReaderLink link([&](const std::vector<RankReport>& reports) { sizes.push_back(reports.size()); });
  {
    OutputThread thread(nullptr, link);
    for (const int thirds : {6, 1, 1, 1, 0}) {
      thread.add(SequenceFinished{.tokens = Tokens(thirds * kReportMessageBytes / 3 / sizeof(TokenId))});
    }
    thread.flush();
  }
  EXPECT_THAT(sizes, ElementsAre(1, 2, 2));
}

TEST(OutputThread, ItsFailureReachesTheLoop) {
  ReaderLink link([](const std::vector<RankReport>& /*reports*/) { throw bad_input("It is too long to send."); });
  OutputThread thread(nullptr, link);
  thread.add(PrefillProgress{});
  const auto loop = [&] {
    while (true) thread.flush();
  };
  EXPECT_THAT(loop, test::FailsWith(ErrorKind::BadInput, "too long to send"));
}

TEST(Leader, SendsOneMessageForEachStep) {
  const Request request{0, Tokens{5, 17}, {.max_new_tokens = 3, .sequences = 4, .ignore_eos = true}};
  // The request is accepted, and the last step also ends its sequences.
  EXPECT_THAT(test::run_job({test::fixture("gpt2")}, {request}).message_sizes, ElementsAre(1, 4, 4, 8));
}

}  // namespace
}  // namespace lockstep
