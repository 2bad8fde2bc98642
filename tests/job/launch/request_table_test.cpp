#include "engine/job/request_table.h"

#include <gmock/gmock.h>

#include "engine/api/request_memory.h"

namespace lockstep {
namespace {

const JobPlan kSmallPlan{.context = 8192, .stages = {{{0, 1}, {0, 1}}}, .ranks = {{}}};

std::vector<RequestId> take_ids(RequestTable& table) {
  std::vector<RequestId> ids;
  for (const Request& request : table.take(kSmallPlan)) ids.push_back(request.id);
  return ids;
}

Request text_request(RequestId id, CallerId caller, size_t bytes) {
  return {.id = id, .prompt = std::string(bytes, 'x'), .caller = caller};
}

TEST(RequestTable, AFloodOfPromptsGoesByTurnsAsTheLeaderAcceptsThem) {
  RequestTable table([](const Event&) {});
  for (RequestId id = 0; id < 30; ++id) table.add(text_request(id, 1 + id / 15, 243'000));
  EXPECT_THAT(take_ids(table), testing::ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(take_ids(table), testing::IsEmpty());
  table.add(text_request(30, 3, 1000));
  EXPECT_THAT(take_ids(table), testing::ElementsAre(30));

  table.end(15, Failure{});
  for (const RequestId id : {0, 1, 2, 3}) table.accept(RequestAccepted{id});
  EXPECT_THAT(take_ids(table), testing::ElementsAre(4, 5, 16, 6));
}

TEST(RequestTable, OpenRequestsStayWithinThePlanAndANewcomerStillGetsIn) {
  RequestTable table([](const Event&) {});
  for (RequestId id = 0; id < 1000; ++id) {
    table.add({.id = id, .options = {.sequences = 128, .stop = {64, std::string(1024, 'x')}}, .caller = 1});
  }
  int open = 0;
  for (std::vector<RequestId> ids = take_ids(table); !ids.empty(); ids = take_ids(table)) {
    for (const RequestId id : ids) table.accept(RequestAccepted{id});
    open += static_cast<int>(ids.size());
  }
  EXPECT_EQ(open, request_window_bytes(kSmallPlan) / ((5 * 64 + 128) << 10));
  table.add(text_request(1000, 2, 8000));
  EXPECT_THAT(take_ids(table), testing::ElementsAre(1000));
  table.end(0, Failure{});
  EXPECT_THAT(take_ids(table), testing::ElementsAre(open));
}

TEST(RequestTable, ARequestLargerThanTheWindowGoesAlone) {
  RequestTable table([](const Event&) {});
  for (RequestId id = 0; id < 2; ++id) table.add(text_request(id, 0, 2 * kUnacceptedBytes));
  EXPECT_THAT(take_ids(table), testing::ElementsAre(0));
  table.end(0, Failure{});
  EXPECT_THAT(take_ids(table), testing::ElementsAre(1));
}

TEST(RequestTable, CancelsARangeAndCountsWhatIsLeft) {
  std::vector<Event> events;
  RequestTable table([&](Event event) { events.push_back(std::move(event)); });
  for (RequestId id = 0; id < 2; ++id) table.add(text_request(id, 1, 10));
  take_ids(table);
  table.accept(TokenGenerated{.request = 0, .token = AnswerToken{}});
  for (RequestId id = 2; id < 4; ++id) table.add(text_request(id, 1, 10));
  EXPECT_EQ(table.counts(), (RequestCounts{1, 3, 1}));

  EXPECT_THAT(table.cancel({1, 2}), testing::ElementsAre(1)) << "Only the leader can end one that it has.";
  EXPECT_EQ(std::get<SequenceFinished>(events.back()).request, 2);
  table.recall();
  EXPECT_EQ(std::get<SequenceFinished>(events.back()).request, 1);
  EXPECT_EQ(table.counts(), (RequestCounts{1, 1, 1}));
  EXPECT_THAT(take_ids(table), testing::ElementsAre(0, 3));
}

class Doubts : public testing::Test {
 protected:
  void generate(RequestId id, const std::vector<TokenId>& tokens) {
    for (const TokenId token : tokens)
      table.accept(TokenGenerated{.request = id, .text = "x", .token = AnswerToken{token}});
  }

  std::vector<Event> events;
  RequestTable table{[this](Event event) { events.push_back(std::move(event)); }};
};

TEST_F(Doubts, ListFinishedAnswersAndHaveOpenOnesMadeAgainWithoutRepeatingAToken) {
  for (RequestId id = 0; id < 3; ++id) table.add(text_request(id, 1, 10));
  take_ids(table);
  table.accept(SequenceFinished{.request = 0, .tokens = {7}, .logits_digest = 0xABC});
  generate(1, {4, 5});
  generate(2, {4, 5});
  events.clear();

  Verdict verdict{.doubt = Doubt{3600}};
  table.distrust(verdict);
  EXPECT_EQ(verdict.doubt->answers, 1);
  EXPECT_THAT(verdict.doubt->digests, testing::ElementsAre(0xABC));
  EXPECT_THAT(verdict.evidence.at(0), testing::StartsWith("One answer is in doubt"));
  generate(1, {6});  // It was on its way.
  table.recall();
  for (const Request& request : table.take(kSmallPlan)) EXPECT_THAT(request.begun.at(0).answer, testing::IsEmpty());

  generate(1, {4, 5, 9});
  ASSERT_EQ(events.size(), 1);
  EXPECT_EQ(std::get<TokenGenerated>(events[0]).token->token, 9);
  generate(2, {4, 8, 9});
  ASSERT_EQ(events.size(), 2);
  EXPECT_THAT(std::get<RequestFailed>(events[1]).failure.message, testing::HasSubstr("has made a wrong token"));
  EXPECT_THAT(table.take_refuted(), testing::ElementsAre(2));
}

TEST_F(Doubts, SpareWhatCameBefore) {
  for (RequestId id = 0; id < 2; ++id) table.add(text_request(id, 1, 10));
  take_ids(table);
  table.accept(SequenceFinished{.request = 0, .tokens = {7}});
  generate(1, {4, 5});
  Verdict verdict{.doubt = Doubt{-3600}};  // It begins after all of those.
  table.distrust(verdict);
  EXPECT_EQ(verdict.doubt->answers, 0);
  table.recall();
  EXPECT_EQ(table.take(kSmallPlan).at(0).begun.at(0).answer.size(), 2);
}

}  // namespace
}  // namespace lockstep
