#include <array>
#include <atomic>
#include <future>
#include <thread>

#include <gmock/gmock.h>
#include <sys/socket.h>

#include "engine/inference/backend/peer_lost.h"
#include "engine/inference/links/inbox.h"
#include "engine/inference/links/outbox.h"
#include "engine/inference/links/tls_connect.h"
#include "engine/os/files.h"
#include "tests/support/errors.h"
#include "tests/support/loopback.h"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

std::span<const std::byte> bytes_of(const std::string& text) { return std::as_bytes(std::span(text)); }

std::string next_message(TlsLink& link) {
  std::string message(link.peek().value(), '\0');
  link.receive(std::as_writable_bytes(std::span(message)));
  return message;
}

class TlsLinks : public testing::Test {
 protected:
  TlsLink call(const std::string& key, int port) const { return dial("127.0.0.1", port, key, "a test", 60s, {}); }
  TlsLink call() const { return call("the key", listener.port()); }
  TlsLink accept() { return accepted.get().value(); }
  std::future<std::optional<TlsLink>> listen() {
    return std::async(std::launch::async, [this] { return listener.accept(cancellation); });
  }

  void TearDown() override { stop.request_stop(); }

  TlsListener listener{{.key = "the key"}};
  std::stop_source stop;
  Cancellation cancellation{stop.get_token()};
  std::future<std::optional<TlsLink>> accepted = listen();
};

TEST_F(TlsLinks, LetInOnlyTheCallerWithTheKeyHoweverManyComeFirst) {
  EXPECT_THAT([&] { call("another key", listener.port()); }, FailsWith(ErrorKind::Fault, "the job's key"));
  UniqueFd talker = connect_to_loopback(listener.port());
  write_all(talker.get(), "GET / HTTP/1.1\r\n\r\n");
  EXPECT_LT(read_to_end(std::move(talker)).size(), 16) << "It gets at most an alert.";
  std::vector<UniqueFd> silent;
  for (int count = 0; count < 300; ++count) silent.push_back(connect_to_loopback(listener.port()));

  TlsLink caller = call();
  TlsLink callee = accept();
  EXPECT_EQ(callee.name(), "a test");
  caller.send(bytes_of("hello"));
  EXPECT_EQ(next_message(callee), "hello");
  EXPECT_EQ(read_to_end(std::move(silent.front())), "") << "The oldest has made room.";
}

TEST_F(TlsLinks, BreakWhenAByteIsChangedOnTheWay) {
  const LoopbackPort relay(true);
  std::atomic<bool> tampers = false;
  const std::jthread relaying([&] {
    const std::array ends{UniqueFd(::accept(relay.socket.get(), nullptr, nullptr)),
                          connect_to_loopback(listener.port())};
    std::array<pollfd, 2> ready{{{ends[0].get(), POLLIN, 0}, {ends[1].get(), POLLIN, 0}}};
    for (std::array<char, 4096> bytes{}; poll_until(ready, {});) {
      const int from = ready[0].revents != 0 ? 0 : 1;
      const ssize_t count = ::read(ends[from].get(), bytes.data(), bytes.size());
      if (count <= 0) return;
      if (tampers) bytes[count / 2] ^= 1;
      write_all(ends[1 - from].get(), {bytes.data(), static_cast<size_t>(count)});
    }
  });
  TlsLink caller = call("the key", relay.port);
  TlsLink callee = accept();
  tampers = true;
  caller.send(bytes_of(std::string(100, 'x')));
  EXPECT_THROW(next_message(callee), PeerLost);
}

TEST_F(TlsLinks, CarryMessagesInOrderThroughAChangeOfKeysWithoutHoldingUpTheSender) {
  constexpr size_t kMostBytes = size_t{8} << 20;
  constexpr int kMessages = 120;  // Over 256 MiB.
  std::string text(kMostBytes + kMessages, '\0');
  for (size_t at = 0; at < text.size(); at += 61) text[at] = static_cast<char>(at >> 3);
  const auto message = [&](int number) {
    constexpr std::array<size_t, 6> kSizes{kMostBytes, 0, 16376, 16377, kMostBytes - 1, 1};
    return std::string_view(text).substr(number, kSizes[number % kSizes.size()]);
  };
  std::optional<Outbox> outbox(call());
  for (int number = 0; number < kMessages; ++number) outbox->send(std::as_bytes(std::span(message(number))));

  std::vector<std::byte> memory(2 * kMostBytes);
  Inbox inbox(accept(), {std::span(memory).first(kMostBytes), std::span(memory).last(kMostBytes)}, 200us);
  for (int number = 0; number < kMessages; ++number) {
    const std::span<const std::byte> taken = inbox.take();
    ASSERT_TRUE(std::string_view(reinterpret_cast<const char*>(taken.data()), taken.size()) == message(number))
        << number;
  }
  outbox->await_backlog(0);
  outbox.reset();
  EXPECT_THROW(inbox.take(), PeerLost);
}

TEST_F(TlsLinks, DeliverBurstsOfShortMessagesWhicheverThreadReadsThem) {
  for (const auto spin : {0us, 20us, 50'000us}) {
    Outbox outbox(call());
    std::array<std::byte, 16> memory{};
    const std::vector<std::string> burst{"a", "bb", "ccc", "dddd"};
    Inbox inbox(accept(), {std::span(memory).first(8), std::span(memory).last(8)}, spin);
    for (int round = 0; round < 500; ++round) {
      for (const std::string& message : burst) outbox.send(bytes_of(message));
      for (const std::string& message : burst) ASSERT_EQ(inbox.take().size(), message.size());
    }
    accepted = listen();
  }
}

TEST_F(TlsLinks, TellASenderThatWaitsOfALostReceiver) {
  const std::string large(size_t{64} << 20, 'x');
  Outbox outbox(call());
  outbox.send(bytes_of(large));
  accept();
  EXPECT_THROW(outbox.await_backlog(0), PeerLost);
  EXPECT_THROW(outbox.send({}), PeerLost);
}

TEST_F(TlsLinks, ListenOnlyWithinTheirRangeOfPorts) {
  const Range taken{listener.port(), listener.port() + 1};
  EXPECT_THAT([&] { TlsListener({.ports = taken, .key = "k"}); },
              FailsWith(ErrorKind::Environment, "Give --ports a wider"));
  const Range wider{taken.begin, std::min(taken.end + 100, 65536)};
  const int port = TlsListener({.ports = wider, .key = "k"}).port();
  EXPECT_TRUE(wider.contains(port) && port != taken.begin) << port;
}

}  // namespace
}  // namespace lockstep::test
