#include <cmath>

#include <gmock/gmock.h>

#include "tests/inference/runtime/thread_job.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

using test::run_job;
using testing::HasSubstr;

std::vector<TokenGenerated> pieces_of(const test::Outcome& outcome, RequestId request, int sequence) {
  std::vector<TokenGenerated> pieces = outcome.pieces;
  std::erase_if(pieces, [&](const auto& piece) { return piece.request != request || piece.sequence != sequence; });
  return pieces;
}

BegunSequence first_tokens(const test::Outcome& outcome, int sequence, size_t count) {
  BegunSequence begun{sequence};
  for (const TokenGenerated& piece : pieces_of(outcome, 0, sequence)) {
    if (begun.answer.size() < count) begun.answer.push_back(piece.token.value_or(AnswerToken{}));
  }
  return begun;
}

const Request kSampled{0,
                       std::string("The river ran past the old mill, and"),
                       {.max_new_tokens = 24,
                        .min_new_tokens = 5,
                        .temperature = 1.2,
                        .repetition_penalty = 1.2,
                        .seed = 11,
                        .sequences = 3,
                        .frequency_penalty = 0.3}};

/// Takes up sequence 1 after each of its tokens, as a request of that number, on another split.
void expect_seamless(const Request& request, const test::Outcome& whole) {
  const std::vector<TokenGenerated> pieces = pieces_of(whole, 0, 1);
  std::vector<LeaderCommand> cuts;
  for (size_t cut = 0; cut <= pieces.size(); ++cut) {
    cuts.emplace_back(Request{std::ssize(cuts), request.prompt, request.options, {first_tokens(whole, 1, cut)}});
  }
  const test::Outcome resumed = run_job({.model = test::fixture("gpt2"), .ranks = 2}, cuts);
  ASSERT_EQ(resumed.sequences.size(), cuts.size());
  for (const SequenceFinished& sequence : resumed.sequences) {
    SCOPED_TRACE(fmt::format("after {} tokens", sequence.request));
    test::expect_same(sequence, whole.sequences.at(1));
    EXPECT_EQ(sequence.prompt_tokens, whole.sequences.at(1).prompt_tokens);
    const std::vector<TokenGenerated> rest = pieces_of(resumed, sequence.request, 1);
    ASSERT_EQ(rest.size() + sequence.request, pieces.size());
    for (size_t i = 0; i < rest.size(); ++i) EXPECT_EQ(rest[i].text, pieces[sequence.request + i].text);
  }
}

TEST(Resume, AnAnswerCutAnywhereEndsAsItWouldHave) {
  expect_seamless(kSampled, run_job({test::fixture("gpt2")}, {kSampled}));
}

TEST(Resume, AGrammarIsTakenUpWhereItWas) {
  Request request = kSampled;
  request.options.min_new_tokens.reset();
  request.options.format = {OutputFormat::Kind::Regex, R"((\d\d-[a-z]{3},){3})"};
  const test::Outcome whole = run_job({test::fixture("gpt2")}, {request});
  EXPECT_THAT(whole.sequences.at(1).text, testing::MatchesRegex("([0-9][0-9]-[a-z]{3},){3}"));
  expect_seamless(request, whole);
}

TEST(Resume, AStopStringIsFoundAcrossTheCut) {
  const std::vector<TokenGenerated> free = pieces_of(run_job({test::fixture("gpt2")}, {kSampled}), 0, 1);
  Request request = kSampled;
  // The first is held back for two tokens and then let go.
  request.options.stop = {free.at(3).text + free.at(4).text + "never",
                          free.at(9).text + free.at(10).text + free.at(11).text};
  const test::Outcome whole = run_job({test::fixture("gpt2")}, {request});
  ASSERT_EQ(whole.sequences.at(1).reason, FinishReason::Stop);
  ASSERT_EQ(pieces_of(whole, 0, 1).at(10).text, "");
  expect_seamless(request, whole);
}

TEST(Resume, EachSequenceGoesOnFromItsOwnPlace) {
  const test::Outcome whole = run_job({test::fixture("gpt2")}, {kSampled});
  Request request = kSampled;
  request.begun = {first_tokens(whole, 2, 17), first_tokens(whole, 0, 100), first_tokens(whole, 1, 0)};
  const test::Outcome resumed =
      run_job({.model = test::fixture("gpt2"), .plan = {.engine = {.draft = DraftKind::Lookup}}}, {request});
  ASSERT_EQ(resumed.sequences.size(), 3);
  for (size_t i = 0; i < 3; ++i) test::expect_same(resumed.sequences[i], whole.sequences.at(i));
}

TEST(Resume, AnAnswerThatTheRequestCouldNotHaveMadeIsRefused) {
  std::vector<LeaderCommand> requests;
  const auto add = [&](std::vector<BegunSequence> begun, std::optional<uint64_t> seed = 1) {
    const GenerationOptions options{
        .max_new_tokens = 2, .temperature = 1, .seed = seed, .sequences = 2, .eos_tokens = {7}};
    requests.emplace_back(Request{std::ssize(requests), std::vector<TokenId>{1}, options, std::move(begun)});
  };
  add({{2}});
  add({{-1}});
  add({{1}, {1}});
  add({{0, {{503}}}});
  add({{0, {{5, NAN}}}});
  add({{0, {{5}}}}, std::nullopt);
  add({{0, {{5}, {5}}}, {1, {{5}, {5}, {5}}}});
  add({{0}, {1, {{7}, {5}}}});
  add({{0, {{5}}}});
  const test::Outcome outcome = run_job({test::fixture("gpt2")}, requests);
  std::vector<std::string> messages;
  for (const RequestFailed& failed : outcome.failures) {
    EXPECT_EQ(failed.failure.kind, ErrorKind::BadInput);
    messages.push_back(failed.failure.message);
  }
  EXPECT_THAT(messages, testing::ElementsAre(HasSubstr("Sequence 2 cannot be taken up: the request's last is 1"),
                                             HasSubstr("Sequence -1"), HasSubstr("twice"), HasSubstr("503 is outside"),
                                             HasSubstr("log-probability nan"), HasSubstr("without the seed"),
                                             HasSubstr("has 3 tokens, and this request ends it after 2"),
                                             HasSubstr("has 2 tokens, and this request ends it after 1")));
  EXPECT_THAT(outcome.sequences, testing::ElementsAre(testing::Field(&SequenceFinished::request, 8)));
}

}  // namespace
}  // namespace lockstep
