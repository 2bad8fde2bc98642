#include "engine/serving/api_server.h"

#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "engine/base/queue.h"
#include "engine/base/strings.h"
#include "engine/os/files.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/loopback.h"

namespace lockstep {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

/// A server for several people, whose job is the test.
class SharedServer : public testing::Test, Controller {
 protected:
  SharedServer() { server.handle(JobStatus{JobPhase::Ready}); }

  UniqueFd begin(std::string_view start, std::string_view headers) const {
    constexpr std::string_view kBody = R"({"prompt": "swordfish"})";
    const std::string url = server.url();
    UniqueFd socket = test::connect_to_loopback(std::stoi(url.substr(url.rfind(':') + 1)));
    write_all(socket.get(), fmt::format("{} HTTP/1.1\r\n{}Connection: close\r\nContent-Type: application/json\r\n"
                                        "Content-Length: {}\r\n\r\n{}",
                                        start, headers, kBody.size(), kBody));
    return socket;
  }

  std::string fetch(std::string_view start, std::string_view headers) const {
    return test::read_to_end(begin(start, headers));
  }

  /// Returns the request that the job got.
  Request complete(std::string_view key) {
    UniqueFd socket = begin("POST /v1/completions", fmt::format("Authorization: Bearer {}\r\n", key));
    Request request = requests_.pop(std::chrono::minutes(2)).value();
    server.handle(
        SequenceFinished{.request = request.id, .text = "marlin", .prompt_tokens = {1, 2, 3}, .tokens = {4, 5}});
    EXPECT_THAT(test::read_to_end(std::move(socket)), HasSubstr("marlin"));
    return request;
  }

  test::TempFolder folder;

 private:
  void send(Command command) override {
    if (auto* group = std::get_if<RequestGroup>(&command)) requests_.push(std::move(group->requests.at(0)));
  }

  Queue<Request> requests_;

 protected:
  ApiServer server{
      *this,
      {.port = 0,
       .key = "plain",
       .named_keys = read_named_keys(folder.write("keys", "\uFEFF# The lab\revals  first\r\n\r\nagents\tsecond")),
       .allowed_origins = {"http://localhost:3000"},
       .request_log = folder.path() / "log"}};
};

TEST_F(SharedServer, EachKeyHasItsOwnPrefixCacheAndCounts) {
  const uint64_t salt = complete("first").cache_salt;
  EXPECT_EQ(complete("first").cache_salt, salt);
  EXPECT_NE(complete("second").cache_salt, salt);
  EXPECT_NE(complete("plain").cache_salt, salt);
  EXPECT_THAT(fetch("POST /v1/completions", "Authorization: Bearer evals\r\n"), StartsWith("HTTP/1.1 401"));
  EXPECT_THAT(fetch("GET /metrics", "x-api-key: second\r\n"),
              AllOf(HasSubstr("lockstep_key_prompt_tokens_total{key=\"evals\"} 6\n"),
                    HasSubstr("lockstep_key_generated_tokens_total{key=\"agents\"} 2\n"),
                    HasSubstr("lockstep_call_seconds_count 4\n")));
}

TEST_F(SharedServer, TheLogHasNamesAndCountsButNoTextOrKey) {
  complete("first");
  fetch("GET /health", "");
  fetch("POST /v1/messages?key=third", "x-api-key: third\r\n");
  const std::string log = read_file(folder.path() / "log");
  for (const char* secret : {"swordfish", "marlin", "first", "third"}) EXPECT_THAT(log, Not(HasSubstr(secret)));
  std::vector<Json> lines;
  for (const std::string_view line : split_at(trim_blanks(log), '\n')) {
    const Json all = Json::parse(line);
    lines.push_back({all["path"], all["key"], all["status"], all["prompt_tokens"], all["generated_tokens"]});
  }
  EXPECT_EQ(Json(lines),
            Json::parse(R"([["/v1/completions", "evals", 200, 3, 2], ["/v1/messages", null, 401, 0, 0]])"));
}

TEST_F(SharedServer, OnlyAPageOfAnAllowedOriginMayCallAndReadRefusals) {
  const std::string origin = "Origin: http://localhost:3000\r\n";
  const auto is_readable = HasSubstr("Access-Control-Allow-Origin: http://localhost:3000\r\n");
  EXPECT_THAT(fetch("OPTIONS /v1/completions", origin + "Access-Control-Request-Headers: authorization,x-a\r\n"),
              AllOf(StartsWith("HTTP/1.1 200"), is_readable, HasSubstr("Allow-Headers: authorization,x-a\r\n")));
  EXPECT_THAT(fetch("POST /v1/completions", origin), AllOf(StartsWith("HTTP/1.1 401"), is_readable));
  EXPECT_THAT(fetch("POST /v1/responses", origin + "x-api-key: first\r\n"),
              AllOf(StartsWith("HTTP/1.1 400"), is_readable));
  EXPECT_THAT(fetch("GET /v1/models", "Origin: http://localhost:30001\r\nx-api-key: first\r\n"),
              AllOf(StartsWith("HTTP/1.1 403"), Not(HasSubstr("Access-Control"))));
}

TEST(ApiOptionsCheck, RefusesUnsafeOriginsAndAmbiguousKeys) {
  const std::vector<std::pair<ApiOptions, std::string>> cases = {
      {{.allowed_origins = {"*"}}, "needs an API key"},
      {{.allowed_origins = {"null"}}, "is no origin"},
      {{.allowed_origins = {"http://localhost:3000/"}}, "is no origin"},
      {{.key = "a", .named_keys = {{"evals", "a"}}}, "the same"},
      {{.named_keys = {{"evals", "a"}, {"evals", "b"}}}, "the same"},
      {{.named_keys = {{"a\"", "a"}}}, "name must be"},
      {{.named_keys = {{"evals", "a b"}}}, "key must be"},
      {{.named_keys = std::vector<NamedKey>(257)}, "256 API keys"},
  };
  for (const auto& each : cases) {
    EXPECT_THAT([&] { validate(each.first); }, test::FailsWith(ErrorKind::BadInput, each.second));
  }
  EXPECT_NO_THROW(validate({.host = "0.0.0.0", .named_keys = {{"evals", "a"}}, .allowed_origins = {"*"}}));
  const test::TempFolder folder;
  EXPECT_THAT([&] { read_named_keys(folder.write("keys", "evals a\nb")); },
              test::FailsWith(ErrorKind::BadInput, "Line 2"));
}

}  // namespace
}  // namespace lockstep
