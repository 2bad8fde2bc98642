#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "engine/cluster/protocol/codec.h"
#include "engine/cluster/protocol/framing.h"
#include "tests/support/errors.h"

namespace lockstep {
namespace {

using test::FailsWith;
using testing::ElementsAre;
using testing::IsEmpty;

template <typename Message, typename T>
T round_trip(const T& value) {
  const std::string frame = encode<Message>(value);
  EXPECT_EQ(frame.find('\n'), frame.size() - 1);
  return std::get<T>(decode<Message>(frame));
}

Request round_trip(const Request& request) {
  return std::get<Request>(round_trip<ToAgent>(LeaderCommands{{request}}).commands.at(0));
}

SequenceFinished round_trip(const SequenceFinished& result) {
  return std::get<SequenceFinished>(round_trip<FromAgent>(RankReported{{result}}).reports.at(0));
}

TEST(Codec, KeepsEveryBitOfSeedsAndDigests) {
  for (const uint64_t value : {uint64_t{0}, (uint64_t{1} << 53) + 1, uint64_t{1} << 63, ~uint64_t{0}}) {
    const SequenceFinished result = round_trip(SequenceFinished{.logits_digest = value, .seed = ~value});
    EXPECT_EQ(result.logits_digest, value);
    EXPECT_EQ(result.seed, ~value);
  }
}

TEST(Codec, KeepsEveryBitOfDoubles) {
  using Limits = std::numeric_limits<double>;
  SequenceFinished sent{.logprobs = {0.0, -0.0, 0.1, 1.0, 1e300, Limits::denorm_min(), Limits::max(),
                                     Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN()}};
  std::mt19937_64 random(1);
  while (sent.logprobs.size() < 5000) {
    if (const auto value = std::bit_cast<double>(random()); !std::isnan(value)) sent.logprobs.push_back(value);
  }
  const std::vector<double> received = round_trip(sent).logprobs;
  ASSERT_EQ(received.size(), sent.logprobs.size());
  for (size_t i = 0; i < received.size(); ++i) {
    ASSERT_EQ(std::bit_cast<uint64_t>(received[i]), std::bit_cast<uint64_t>(sent.logprobs[i])) << sent.logprobs[i];
  }
}

TEST(Codec, KeepsStringsOfAnyBytes) {
  std::string every_byte(256, 0);
  std::iota(every_byte.begin(), every_byte.end(), 0);
  for (const std::string& value :
       std::vector<std::string>{"", every_byte, every_byte.substr(0, 128), "naïve 🚢\n\"\\", "\xC3", "\xED\xA0\x80",
                                "\xC0\xAF", "\xF4\x90\x80\x80", "[1,2]"}) {
    EXPECT_EQ(round_trip<ToRank>(Published{"key", value}).value, value);
    EXPECT_EQ(std::get<std::string>(round_trip(Request{.prompt = value}).prompt), value);
  }
}

TEST(Codec, TellsPromptsAndUnsetOptionsApart) {
  const Request ids = round_trip(Request{7, std::vector<TokenId>{5, 17}, {.temperature = 0.0, .stop = {"a", "b"}}});
  EXPECT_EQ(ids.id, 7);
  EXPECT_THAT(std::get<std::vector<TokenId>>(ids.prompt), ElementsAre(5, 17));
  EXPECT_EQ(ids.options.temperature, 0.0);
  EXPECT_EQ(ids.options.top_k, std::nullopt);
  EXPECT_THAT(ids.options.stop, ElementsAre("a", "b"));

  const Request chat = round_trip(Request{.prompt = std::vector<ChatMessage>{{"user", "Hello"}}});
  EXPECT_EQ(std::get<std::vector<ChatMessage>>(chat.prompt).at(0).content, "Hello");
}

TEST(Codec, CarriesALongListOfTokensAsOneString) {
  std::vector<TokenId> tokens(2000, 70);
  tokens.front() = std::numeric_limits<TokenId>::min();
  tokens.back() = std::numeric_limits<TokenId>::max();
  EXPECT_EQ(std::get<std::vector<TokenId>>(round_trip(Request{.prompt = tokens}).prompt), tokens);
  const std::string frame = encode<ToRank>(LeaderCommands{{Request{.prompt = tokens}}});
  for (const char* damage : {" ", "x", "0", ",1"}) {
    std::string damaged = frame;
    damaged.insert(frame.find("2147483647\"") + 10, damage);
    EXPECT_THAT([&] { decode<ToRank>(damaged); }, FailsWith(ErrorKind::Environment, "damaged")) << damage;
  }
}

TEST(Codec, WritesOfAMessageOnlyWhatItHas) {
  const ChatMessage answer{.role = "assistant", .reasoning = "", .tool_calls = {{"a", "f", "{}"}}};
  const Request request{.prompt = std::vector<ChatMessage>{{"user", ""}, answer}};
  EXPECT_THAT(encode<ToRank>(LeaderCommands{{request}}), testing::HasSubstr(R"([{"content":"","role":"user"},)"));
  const auto messages = std::get<std::vector<ChatMessage>>(round_trip(request).prompt);
  EXPECT_EQ(messages.at(0).reasoning, std::nullopt);
  EXPECT_EQ(messages.at(1).reasoning, "");
  EXPECT_EQ(messages.at(1).tool_calls.at(0).name, "f");
}

TEST(Codec, CarriesARanksStatus) {
  const Record record{41, 3, 288, {SiteKind::MlpOutput, 1}, CollectiveKind::Send, 9, 1, 2, ~uint64_t{0}};
  const RankStatus sent{.rank = 2,
                        .process = ProcessState::Exited,
                        .exit = ProcessExit{.signal = 9, .failure = Failure{ErrorKind::BadInput, "why"}},
                        .recorder = {.phase = RankPhase::Halted, .records = {record}, .fault = record}};
  const RankStatus status = round_trip<FromAgent>(RankStatuses{{sent}}).ranks.at(0);
  EXPECT_EQ(status.exit.value().signal, 9);
  EXPECT_EQ(status.exit.value().failure.value().kind, ErrorKind::BadInput);
  EXPECT_EQ(status.recorder.records.at(0).site, record.site);
  EXPECT_EQ(status.recorder.fault.value().digest, record.digest);
  EXPECT_EQ(encode<FromAgent>(RankStatuses{{status}}), encode<FromAgent>(RankStatuses{{sent}}));
}

TEST(Codec, WritesNamedFields) {
  EXPECT_EQ(encode<ToAgent>(Published{"id", "\xFF"}), "{\"Published\":{\"key\":\"id\",\"value\":[255]}}\n");
}

TEST(Codec, ARanksReportsCanBeRecognizedAndPassedOnUnparsed) {
  const RankReported reported{{RequestAccepted{7}}};
  EXPECT_EQ(encode<FromRank>(reported), encode<FromAgent>(reported));
  EXPECT_TRUE(is_rank_reported(encode<FromRank>(reported)));
  EXPECT_FALSE(is_rank_reported(encode<FromRank>(Published{"RankReported"})));
}

TEST(Codec, RefusesDamagedMessages) {
  for (const char* frame :
       {"", "{", "[]", "7", R"({"Unheard":{}})", R"({"RanksEnded":{}})", R"({"RanksEnded":3})",
        R"({"RanksEnded":{"count":"3"}})", R"({"RanksEnded":{"count":1.5}})", R"({"RanksEnded":{"count":4294967296}})",
        R"({"Published":{"key":[256],"value":""}})", R"({"Failure":{"kind":0,"message":""}})",
        R"({"FilesReceived":{"artifact":5,"path":""}})"}) {
    EXPECT_THAT([&] { decode<FromAgent>(frame); }, FailsWith(ErrorKind::Environment, "damaged")) << frame;
  }
}

TEST(Codec, RefusesToWriteWhatCouldNotBeRead) {
  EXPECT_THAT([] { encode<ToAgent>(Published{"key", std::string(kMaxFrameBytes, 'x')}); },
              FailsWith(ErrorKind::BadInput, "the limit is 32.0 MiB"));
}

TEST(FrameReader, FindsTheFramesAfterAGreetingHoweverTheBytesAreCut) {
  const std::string stream = "Welcome\n\n{\"a\":0}\nno newline" + stream_header() + "one\ntwo\nunfinished";
  for (size_t piece = 1; piece <= stream.size(); ++piece) {
    FrameReader reader;
    std::vector<std::string> frames;
    for (size_t at = 0; at < stream.size(); at += piece) {
      for (const std::string& frame : reader.read(stream.substr(at, piece))) frames.push_back(frame);
    }
    EXPECT_THAT(frames, ElementsAre("one", "two"));
    EXPECT_THAT(reader.take_greeting(), ElementsAre("Welcome", "{\"a\":0}", "no newline"));
    EXPECT_THAT(reader.take_greeting(), IsEmpty());
  }
}

TEST(FrameReader, CarriesBlocksOfAnyBytesBetweenMessages) {
  const std::string bytes("\n#block 3\n\0\xFF", 12);
  const std::string stream = stream_header() + encode_block(bytes) + "{}\n";
  for (size_t piece = 1; piece <= stream.size(); ++piece) {
    FrameReader reader;
    std::vector<std::string> frames;
    for (size_t at = 0; at < stream.size(); at += piece) {
      for (const std::string& frame : reader.read(stream.substr(at, piece))) frames.push_back(frame);
    }
    ASSERT_EQ(frames.size(), 2);
    EXPECT_EQ(decode_block(frames[0]), bytes);
    EXPECT_EQ(decode_block(frames[1]), std::nullopt);
  }
  for (const char* line : {"#block x\n", "#block 1x\n", "#block 99999999999\n"}) {
    EXPECT_THAT([&] { FrameReader().read(stream_header() + line); }, FailsWith(ErrorKind::Environment, "damaged"));
  }
}

TEST(FrameReader, RefusesAnotherVersion) {
  EXPECT_THAT([] { FrameReader().read("#lockstep-protocol 9999\n"); },
              FailsWith(ErrorKind::Environment, "version 9999"));
}

TEST(FrameReader, BoundsGreetingsAndFrames) {
  EXPECT_THAT([] { FrameReader().read(std::string(70000, '\n')); },
              FailsWith(ErrorKind::Environment, "start-up files"));
  FrameReader reader;
  reader.read(stream_header());
  EXPECT_THAT(reader.read(std::string(kMaxFrameBytes, 'x')), IsEmpty());
  EXPECT_THAT([&] { reader.read("x"); }, FailsWith(ErrorKind::Environment, "longer than the limit"));
}

TEST(LogReader, CutsLinesAndKeepsABoundedTail) {
  LogReader log;
  EXPECT_THAT(log.read("one\r\n\ntw"), ElementsAre("one"));
  EXPECT_THAT(log.read("o\nlast"), ElementsAre("two"));
  EXPECT_THAT(log.finish(), ElementsAre("last"));
  EXPECT_THAT(log.read(std::string(100000, 'x')), testing::Each(testing::SizeIs(4096)));
  log.read("\nend\n");
  EXPECT_EQ(log.tail().size(), 12);
  EXPECT_EQ(log.tail().back(), "end");
}

}  // namespace
}  // namespace lockstep
