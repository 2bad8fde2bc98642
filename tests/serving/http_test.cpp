#include <chrono>
#include <string>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>
#include <sys/socket.h>

#include "engine/base/files.h"
#include "engine/base/queue.h"
#include "engine/base/unique_fd.h"
#include "engine/serving/http_server.h"
#include "engine/serving/mii.h"
#include "engine/serving/openai_call.h"
#include "tests/support/loopback.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

HttpResponse refuse(const ApiError& error) { return {error.status, error.what()}; }

HttpResponse echo(const HttpRequest& request) {
  try {
    return {.body = request.method == "POST" ? request.read_body() : request.path};
  } catch (const ApiError& error) {
    return refuse(error);
  }
}

UniqueFd send_to(const HttpServer& server, std::string_view bytes) {
  UniqueFd socket = test::connect_to_loopback(server.port());
  EXPECT_TRUE(write_all(socket.get(), bytes));
  return socket;
}

TEST(HttpServer, TellsAClientThatIsTooSlowAndGivesItsPlaceToTheNext) {
  const HttpServer server({"127.0.0.1", 0, /*max_connections=*/1, 1024, {.head = 2s, .body = 100ms}}, echo, refuse);
  UniqueFd slow = send_to(server, "GET /first HTTP/1.1\r\n");
  UniqueFd next = send_to(server, "POST /second HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf");
  char byte = 0;
  ASSERT_EQ(::recv(slow.get(), &byte, 1, MSG_PEEK), 1);
  EXPECT_EQ(::recv(next.get(), &byte, 1, MSG_PEEK | MSG_DONTWAIT), -1) << "The only place is still taken.";
  EXPECT_THAT(test::read_to_end(std::move(slow)),
              AllOf(StartsWith("HTTP/1.1 408"), HasSubstr("head has not arrived within 2 s")));
  EXPECT_THAT(test::read_to_end(std::move(next)),
              AllOf(StartsWith("HTTP/1.1 408"), HasSubstr("body has not arrived within 0.1 s")));
}

TEST(HttpServer, DropsAClientThatDoesNotRead) {
  Queue<bool> dropped;
  const auto endless = [&](const HttpResponse::Write& write) {
    try {
      while (true) write(std::string(65536, 'a'));
    } catch (const ClientLeft&) {
      dropped.push(true);
    }
  };
  const HttpServer server(
      {"127.0.0.1", 0, 1, 1024, {.reading = 100ms}},
      [&](const HttpRequest& /*request*/) { return HttpResponse{.stream = endless}; }, refuse);
  const UniqueFd client = send_to(server, "GET / HTTP/1.1\r\n\r\n");
  EXPECT_TRUE(dropped.pop(2min));
}

TEST(Calls, AreReadUpToTheirLimitsAndRefusedBeyond) {
  const auto check = [](auto read, const Json& start, const char* field, int limit, auto make, const char* refusal) {
    Json body = start;
    body[field] = make(limit);
    EXPECT_NO_THROW(read(body)) << field;
    body[field] = make(limit + 1);
    EXPECT_THAT([&] { read(body); }, testing::ThrowsMessage<std::runtime_error>(HasSubstr(refusal)));
  };
  const auto texts = [](int count) { return Json(count, "a"); };
  const auto messages = [](int count) { return Json(count, Json{{"role", "user"}, {"content", "a"}}); };
  const auto biases = [](int count) {
    Json object;
    for (int token = 0; token < count; ++token) object[std::to_string(token)] = 1;
    return object;
  };
  const Json plain{{"prompt", "a"}};
  check(read_chat_call, {}, "messages", 16384, messages, "1 to 16384 messages");
  check(read_mii_call, {}, "prompts", 2048, texts, "2048 prompts");
  check(read_completion_call, plain, "prompt", 2048, texts, "2048 prompts");
  check(read_completion_call, plain, "stop", 64, texts, "64 stop strings");
  check(read_completion_call, plain, "stop", 1024, [](int bytes) { return std::string(bytes, 'a'); }, "1024 bytes");
  check(read_completion_call, plain, "n", 128, [](int count) { return count; }, "from 1 to 128");
  check(read_completion_call, plain, "logit_bias", 1024, biases, "1024 entries");
}

}  // namespace
}  // namespace lockstep
