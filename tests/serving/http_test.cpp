#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <netinet/in.h>
#include <nlohmann/json.hpp>
#include <sys/socket.h>
#include <unistd.h>

#include "engine/base/queue.h"
#include "engine/os/files.h"
#include "engine/os/unique_fd.h"
#include "engine/serving/http/access.h"
#include "engine/serving/http/http_server.h"
#include "engine/serving/http/peer_user.h"
#include "engine/serving/mii/mii.h"
#include "engine/serving/openai/openai_call.h"
#include "tests/support/loopback.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ContainsRegex;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

constexpr size_t kLargeBodyBytes = 100'000;
constexpr HttpTimeouts kNoTimeouts{.head = 1h, .body = 1h, .write = 1h};
const HttpOptions kHttpOptions{
    .host = "127.0.0.1", .max_connections = 8, .max_body_bytes = 4 << 20, .timeouts = kNoTimeouts};

HttpResponse plain_refusal(const std::exception& error) {
  return {dynamic_cast<const ApiError&>(error).status, error.what()};
}

PendingResponse echo_body(std::string_view body, const Wake& /*wake*/) {
  return [response = HttpResponse{.body = std::string(body)}] { return response; };
}

/// Answers a POST through `post`, and anything else with its path.
HttpHandlers echo_handlers(const BodyHandler& post = echo_body) {
  const auto route = [post](const HttpRequest& request) {
    return request.method == "POST" ? HttpRoute(post) : HttpRoute(HttpResponse{.body = request.path});
  };
  return {route, plain_refusal};
}

HttpHandlers source_handlers(const HttpResponse::Source& rest) {
  return {[rest](const HttpRequest& /*request*/) { return HttpResponse{.body = "a", .rest = rest}; }, plain_refusal};
}

std::string post_head(size_t length) {
  return fmt::format("POST / HTTP/1.1\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", length);
}

std::string post_request(size_t length) { return post_head(length) + std::string(length, 'a'); }

UniqueFd send_to(const HttpServer& server, std::string_view bytes) {
  UniqueFd socket = test::connect_to_loopback(server.port());
  EXPECT_TRUE(write_all(socket.get(), bytes));
  return socket;
}

std::string response_to(const HttpServer& server, std::string_view bytes) {
  return test::read_to_end(send_to(server, bytes));
}

std::string read_through(const UniqueFd& socket, std::string_view ending) {
  std::string bytes;
  for (char byte = 0; !bytes.ends_with(ending) && ::recv(socket.get(), &byte, 1, 0) == 1;) bytes += byte;
  return bytes;
}

TEST(HttpServer, AnswersAConnectionsRequestsInTurn) {
  const HttpServer server(kHttpOptions, echo_handlers());
  UniqueFd client = send_to(server,
                            "POST / HTTP/1.1\r\nContent-Length: 3\r\n\r\none\r\n"
                            "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nt\r\n2\r\nwo\r\n0\r\n\r\n"
                            "HEAD /unsaid HTTP/1.1\r\n\r\n"
                            "GET /th%72ee%zz%2?query HTTP/1.1\r\n\r\n");
  EXPECT_THAT(read_through(client, "/three%zz%2"),
              AllOf(ContainsRegex("\r\n\r\none.*\r\n\r\ntwo.*Length: 7\r\n\r\nHTTP"), EndsWith("/three%zz%2")));
  EXPECT_TRUE(write_all(client.get(), "GET /four HTTP/1.1\r\nConnection: close\r\n\r\n"));
  EXPECT_THAT(test::read_to_end(std::move(client)), EndsWith("/four"));
}

TEST(PeerUser, IsKnownOnlyWhileThePeerHoldsItsSocket) {
  const UniqueFd listener(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  ASSERT_EQ(::bind(listener.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
  ASSERT_EQ(::listen(listener.get(), 1), 0);
  ASSERT_EQ(::getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size), 0);
  UniqueFd client = test::connect_to_loopback(ntohs(address.sin_port));
  const UniqueFd accepted(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
  EXPECT_EQ(peer_user(accepted.get()), ::geteuid());
  client.reset();
  EXPECT_EQ(peer_user(accepted.get()), std::nullopt);
}

TEST(CacheSalt, KeepsUsersApartUnlessTheyHoldAKey) {
  const auto salt = [](std::optional<uid_t> user, bool has_key = false) {
    const NamedKey key{"", "a"};
    return cache_salt_for({.user = user}, has_key ? &key : nullptr);
  };
  EXPECT_EQ(salt(1000), salt(1000));
  EXPECT_NE(salt(1000), salt(1001));
  EXPECT_NE(salt(0), Request{}.cache_salt);
  EXPECT_NE(salt(std::nullopt), salt(std::nullopt));
  EXPECT_EQ(salt(1000, true), salt(std::nullopt, true));
}

TEST(HttpServer, NeverTakesABodyForARequest) {
  const HttpServer server(kHttpOptions, echo_handlers());
  const std::string inner = "GET /inner HTTP/1.1\r\n\r\n";
  for (const char* head : {"PUT / HTTP/1.1\r\nContent-Length: 23", "POST / HTTP/1.1", "POST / HTTP/1.1\nA: b",
                           "PUT / HTTP/1.1\r\nTransfer-Encoding: gzip", "POST / HTTP/1.1\r\nTransfer-Encoding: chunked",
                           "POST / HTTP/1.1\r\nContent-Length: 0\r\nTransfer-Encoding: chunked"}) {
    EXPECT_THAT(response_to(server, fmt::format("{}\r\n\r\n{}", head, inner)),
                AllOf(HasSubstr("Connection: close"), Not(HasSubstr("/inner"))))
        << head;
  }
}

TEST(HttpServer, AsksForABodyOnlyIfItWillTakeIt) {
  const HttpServer server(kHttpOptions, echo_handlers());
  const std::string head = "POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: ";
  EXPECT_THAT(response_to(server, head + "9999999\r\n\r\n"), StartsWith("HTTP/1.1 413"));
  const UniqueFd client = send_to(server, head + "4\r\n\r\n");
  EXPECT_EQ(read_through(client, "\r\n\r\n"), "HTTP/1.1 100 Continue\r\n\r\n");
  EXPECT_TRUE(write_all(client.get(), "body"));
  EXPECT_THAT(read_through(client, "body"), StartsWith("HTTP/1.1 200"));
}

TEST(HttpServer, SendsPiecesAsChunksOrToTheEndOfAnOldClientsConnection) {
  const HttpServer server(kHttpOptions, source_handlers([left = 1]() mutable {
                            return left-- > 0 ? std::optional<std::string>("bc") : std::nullopt;
                          }));
  EXPECT_THAT(response_to(server, "GET / HTTP/1.1\r\nConnection: close\r\n\r\n"),
              EndsWith("\r\n\r\n1\r\na\r\n2\r\nbc\r\n0\r\n\r\n"));
  EXPECT_THAT(response_to(server, "GET / HTTP/1.0\r\n\r\n"), EndsWith("\r\n\r\nabc"));
}

TEST(HttpServer, TellsAClientThatIsTooSlow) {
  HttpOptions options = kHttpOptions;
  options.timeouts.head = 100ms;
  EXPECT_THAT(response_to(HttpServer(options, echo_handlers()), "GET / HTTP/1.1\r\n"),
              AllOf(StartsWith("HTTP/1.1 408"), HasSubstr("head has not arrived within 0.1 s")));
  options.timeouts = {.body = 100ms};
  EXPECT_THAT(response_to(HttpServer(options, echo_handlers()), post_head(9) + "half"),
              AllOf(StartsWith("HTTP/1.1 408"), HasSubstr("body has not arrived within 0.1 s")));
}

TEST(HttpServer, ClosesAnIdleConnectionWithoutAResponse) {
  HttpOptions options = kHttpOptions;
  options.timeouts.head = 1s;
  EXPECT_THAT(response_to(HttpServer(options, echo_handlers()), "GET /only HTTP/1.1\r\n\r\n"), EndsWith("/only"));
}

TEST(HttpServer, GivesANewcomerThePlaceOfAnIdleOrSlowClientButNotOfOneThatAwaitsItsAnswer) {
  Queue<bool> taken;
  const HttpServer server(kHttpOptions, echo_handlers([&](std::string_view /*body*/, const Wake& /*wake*/) {
                            taken.push(true);
                            return [] { return std::nullopt; };
                          }));
  const UniqueFd waiting = send_to(server, post_request(1));
  ASSERT_TRUE(taken.pop(2min));
  std::vector<UniqueFd> idle;
  for (const std::string& start : {std::string(), std::string("GET /"), post_head(9)}) {
    for (size_t count = 0; count < 2 * kHttpOptions.max_connections; ++count) idle.push_back(send_to(server, start));
    EXPECT_THAT(response_to(server, "GET /new HTTP/1.0\r\n\r\n"), EndsWith("/new"));
  }
  EXPECT_EQ(test::read_to_end(std::move(idle.front())), "");
  char byte = 0;
  EXPECT_EQ(::recv(waiting.get(), &byte, 1, MSG_DONTWAIT), -1) << "It is still open.";
}

TEST(HttpServer, ALargeBodyHoldsUpNoOtherRequest) {
  constexpr size_t kHugeBodyBytes = 2'000'000;
  Queue<bool> entered;
  Queue<bool> released;
  const HttpServer server(kHttpOptions, echo_handlers([&](std::string_view body, const Wake& wake) {
                            if (body.size() == kHugeBodyBytes) {
                              entered.push(true);
                              EXPECT_TRUE(released.pop(2min));
                            }
                            return echo_body(body, wake);
                          }));
  UniqueFd large = send_to(server, post_request(kHugeBodyBytes));
  ASSERT_TRUE(entered.pop(2min));
  EXPECT_THAT(response_to(server, "GET /health HTTP/1.0\r\n\r\n"), EndsWith("/health"));
  EXPECT_THAT(response_to(server, post_request(3)), EndsWith("aaa"));
  EXPECT_THAT(response_to(server, post_request(kLargeBodyBytes)), StartsWith("HTTP/1.1 200"));
  released.push(true);
  EXPECT_THAT(test::read_to_end(std::move(large)), StartsWith("HTTP/1.1 200"));
}

TEST(HttpServer, BoundsTheLargeBodiesInTransit) {
  HttpOptions options = kHttpOptions;
  options.max_upload_bytes = 3 * kLargeBodyBytes / 2;
  const HttpServer server(options, echo_handlers());
  UniqueFd stuck = send_to(server, post_head(kLargeBodyBytes + 1) + std::string(kLargeBodyBytes, 'a'));
  // Once the server has read all that the first has sent, the next large body displaces it.
  for (char byte = 0; ::recv(stuck.get(), &byte, 1, MSG_PEEK | MSG_DONTWAIT) < 0;) {
    response_to(server, post_request(kLargeBodyBytes));
  }
  EXPECT_THAT(test::read_to_end(std::move(stuck)), StartsWith("HTTP/1.1 429"));
  EXPECT_THAT(response_to(server, post_request(kLargeBodyBytes)), StartsWith("HTTP/1.1 200"));
}

TEST(HttpServer, DropsAClientThatDoesNotRead) {
  HttpOptions options = kHttpOptions;
  options.timeouts.write = 100ms;
  Queue<bool> dropped;
  const auto route = [&](const HttpRequest& /*request*/) {
    const std::shared_ptr<void> mark(nullptr, [&](void* /*nothing*/) { dropped.push(true); });
    return HttpResponse{.rest = [mark] { return std::string(65536, 'a'); }};
  };
  const HttpServer server(options, {route, plain_refusal});
  const UniqueFd client = send_to(server, "GET / HTTP/1.1\r\n\r\n");
  EXPECT_TRUE(dropped.pop(2min));
}

TEST(Calls, AreReadUpToTheirLimitsAndRefusedBeyond) {
  const auto check = [](auto read, const Json& start, const char* field, int limit, auto make, const char* refusal) {
    Json body = start;
    body[field] = make(limit);
    EXPECT_NO_THROW(read(Parameters(body))) << field;
    body[field] = make(limit + 1);
    EXPECT_THAT([&] { read(Parameters(body)); }, testing::ThrowsMessage<std::runtime_error>(HasSubstr(refusal)));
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
