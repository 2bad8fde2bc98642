#include "engine/serving/dispatcher.h"

#include <string>
#include <utility>
#include <vector>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "engine/serving/api_response.h"
#include "engine/serving/openai/openai_reply.h"

namespace lockstep {
namespace {

using testing::Field;
using testing::HasSubstr;
using testing::Throws;

class RecordingController final : public Controller {
 public:
  void send(Command command) override {
    if (const auto* group = std::get_if<RequestGroup>(&command)) {
      requests.insert(requests.end(), group->requests.begin(), group->requests.end());
    } else {
      const auto [first, last] = std::get<CancelRequests>(command);
      for (RequestId id = first; id <= last; ++id) cancelled.push_back(id);
    }
  }

  std::vector<Request> requests;
  std::vector<RequestId> cancelled;
};

auto is_refused_with(const char* code) { return Throws<ApiError>(Field(&ApiError::code, code)); }

class Dispatching : public testing::Test {
 protected:
  static constexpr size_t kLimitBytes = size_t{1} << 20;

  Dispatching() { dispatcher.handle(JobStatus{JobPhase::Ready}); }

  Call open(const Work& work = {{"a"}}) {
    return {dispatcher, work, [this] { ++wakes; }};
  }

  RequestId last_request() const { return controller.requests.back().id; }
  Health::State state() const { return dispatcher.health().state; }

  /// With 20 top log-probabilities each.
  void generate(RequestId request, int tokens) {
    const ScoredToken token{.token = 7, .bytes = "word", .logprob = -0.5};
    const TokenGenerated generated{.request = request, .text = "word", .scores = TokenScores{token, {20, token}}};
    for (int count = 0; count < tokens; ++count) dispatcher.handle(generated);
  }

  void end_with_nan() {
    const Call call = open();
    dispatcher.handle(RequestVerdict{{VerdictKind::NonFinite}});
    dispatcher.handle(RequestFailed{.request = last_request(), .failure = {ErrorKind::Fault}, .nonfinite_step = 0});
  }

  void answer() {
    const Call call = open();
    dispatcher.handle(SequenceFinished{.request = last_request()});
  }

  RecordingController controller;
  Dispatcher dispatcher{controller, {.sequences = 4, .prompt_bytes = kLimitBytes, .answer_bytes = kLimitBytes}};
  int wakes = 0;
};

TEST_F(Dispatching, FailsCallsOnAPermanentVerdictAndServesAgainAfterARestart) {
  dispatcher.handle(JobStatus{JobPhase::Ready, JobCondition::Sound, Verdict{VerdictKind::Slow}});
  Call call = open();
  dispatcher.handle(JobStatus{JobPhase::Ready, JobCondition::Failed, Verdict{VerdictKind::Exited}});
  EXPECT_EQ(wakes, 1);
  EXPECT_THAT([&] { call.next(); }, is_refused_with("exited"));
  EXPECT_EQ(controller.cancelled, std::vector{last_request()}) << "A restart must not carry it on.";
  EXPECT_THAT([&] { open(); }, is_refused_with("exited"));
  dispatcher.handle(JobStatus{.phase = JobPhase::Launching, .restart = JobRestarting{}});
  EXPECT_EQ(dispatcher.health().to_json(true), R"({"status":"loading"})");
  EXPECT_NO_THROW(open()) << "It waits for the restart.";
  dispatcher.handle(JobStatus{JobPhase::Ready});
  EXPECT_EQ(state(), Health::State::Ready);
}

TEST_F(Dispatching, GivesEachCallOneFairTurn) {
  const Call first = open({{"a", "b"}});
  const Call second = open();
  ASSERT_EQ(controller.requests.size(), 3);
  EXPECT_NE(controller.requests[0].caller, 0);
  EXPECT_EQ(controller.requests[0].caller, controller.requests[1].caller);
  EXPECT_NE(controller.requests[0].caller, controller.requests[2].caller);
}

TEST_F(Dispatching, ARequestThatFailsCancelsTheRestOfItsCallOnly) {
  Call failing = open({{"a", "b"}});
  Call other = open();
  dispatcher.handle(RequestFailed{controller.requests[0].id, {ErrorKind::Fault, "", ErrorCode::CrashesRanks}});
  EXPECT_THAT(controller.cancelled, testing::ElementsAre(controller.requests[0].id, controller.requests[1].id));
  EXPECT_THAT([&] { failing.next(); }, is_refused_with("crashed"));
  EXPECT_FALSE(other.next());
}

TEST_F(Dispatching, IsNotHealthyWhileEveryCallEndsWithNan) {
  for (int round = 0; round < 2; ++round) {
    end_with_nan();
    end_with_nan();
    EXPECT_EQ(state(), Health::State::Ready);
    answer();
  }
  for (int count = 0; count < 3; ++count) end_with_nan();
  const Json health = Json::parse(dispatcher.health().to_json(true));
  EXPECT_EQ(health["status"], "failing");
  EXPECT_EQ(health["verdict"]["kind"], "nonfinite");
  EXPECT_THAT(dispatcher.render_metrics(), HasSubstr("\nlockstep_healthy 0\n"));
  answer();
  EXPECT_EQ(state(), Health::State::Ready);
}

TEST_F(Dispatching, ShowsTheDevicesThatAreLeftOut) {
  dispatcher.handle(JobReady{.left_out = {{.host = "a", .device = "GPU 1", .reason = "Two faults."}}});
  EXPECT_EQ(dispatcher.health().to_json(true),
            R"({"left_out":[{"device":"GPU 1","host":"a","reason":"Two faults."}],"status":"ok"})");
  EXPECT_EQ(dispatcher.health().to_json(false), R"({"status":"ok"})");
  EXPECT_THAT(dispatcher.render_metrics(), HasSubstr("\nlockstep_left_out_devices 1\n"));
  dispatcher.handle(JobReady{});
  EXPECT_THAT(dispatcher.render_metrics(), HasSubstr("\nlockstep_left_out_devices 0\n"));
}

TEST_F(Dispatching, LongPromptsFillOnlyTheirOwnRoom) {
  const Work half{{std::string(kLimitBytes / 2, 'a')}};
  {
    const Call first = open(half);
    const Call second = open(half);
    EXPECT_THAT([&] { open(half); }, is_refused_with("queue_full"));
    EXPECT_NO_THROW(open());
  }
  EXPECT_NO_THROW(open(half));
}

TEST_F(Dispatching, UnreadAnswersPastTheLimitFailTheLargestCallAlone) {
  Call unread = open({.prompts = {"a"}, .streams = true});
  generate(last_request(), 2000);
  Call reader = open({.prompts = {"a"}, .streams = true});
  EXPECT_TRUE(controller.cancelled.empty());
  for (int round = 0; round < 5; ++round) {
    generate(last_request(), 1000);
    for (int token = 0; token < 1000; ++token) ASSERT_TRUE(reader.next());
  }
  EXPECT_THAT([&] { unread.next(); }, is_refused_with("answer_too_large"));
  EXPECT_EQ(controller.cancelled, std::vector{controller.requests[0].id});
}

TEST_F(Dispatching, EachTenantHasOneTurnAndPlacesThatNoOtherCanTake) {
  Dispatcher shared(controller, {.sequences = 8, .tenants = 2});
  shared.handle(JobStatus{JobPhase::Ready});
  const auto call = [&](size_t tenant, int sequences) {
    return Call(shared, {.prompts = {"a"}, .options = {.sequences = sequences}, .tenant = tenant}, [] {});
  };
  EXPECT_THAT([&] { call(0, 7); }, is_refused_with("too_many_sequences"));
  const Call first = call(0, 5);
  const Call second = call(0, 1);
  EXPECT_THAT([&] { call(0, 1); }, is_refused_with("queue_full"));
  for (int round = 0; round < 2; ++round) EXPECT_NO_THROW(call(1, 2));
  EXPECT_EQ(controller.requests.at(0).caller, controller.requests.at(1).caller);
  EXPECT_NE(controller.requests.at(0).caller, controller.requests.at(2).caller);
}

TEST_F(Dispatching, AWholeReplyIsHeldCompactlyAndFormattedInPieces) {
  constexpr int kTokens = 2000;  // Under the limit only at about 500 bytes each, where their JSON takes 1,200.
  const Json body = Json::parse(R"({"messages":[{"role":"user","content":"a"}],"logprobs":true,"top_logprobs":20})");
  const PendingResponse pending =
      start_response(dispatcher, std::make_unique<OpenAiReply>(read_chat_call(Parameters(body)), "model"), [] {});
  generate(last_request(), kTokens);
  EXPECT_FALSE(pending());
  dispatcher.handle(SequenceFinished{.request = last_request(), .text = "words"});
  const HttpResponse response = pending().value();
  std::string whole;
  for (std::optional piece = response.body; piece; piece = response.rest()) {
    EXPECT_LT(piece->size(), 64 << 10);
    whole += *piece;
  }
  const Json choice = Json::parse(whole)["choices"][0];
  EXPECT_EQ(choice["message"]["content"], "words");
  EXPECT_EQ(choice["logprobs"]["content"].size(), kTokens);
  EXPECT_FALSE(dispatcher.has_open_calls());
}

}  // namespace
}  // namespace lockstep
