#include "kernels/cpu/comm/links.h"

#include <algorithm>
#include <chrono>
#include <csignal>

#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>

#include "engine/inference/backend/peer_lost.h"

namespace lockstep::cpu {
namespace {

using namespace std::chrono_literals;
using gloo::transport::Context;
using gloo::transport::Device;

// Gloo has no wait without a limit: both 0 and the largest value expire at once.
constexpr std::chrono::milliseconds kForever = 24h * 3650;
constexpr std::chrono::milliseconds kGreetingLimit = 10s;
constexpr std::chrono::milliseconds kConnectLimit = kGreetingLimit / 5;  // Gloo allows five times this.
constexpr int kAttempts = 3;
constexpr uint64_t kGreetingTag = ~uint64_t{0};
constexpr std::string_view kConnected = "connected";

/// The peer's number in the context that it shares with `rank`.
int side_of(int peer, int rank) { return peer > rank ? 1 : 0; }

std::shared_ptr<Device> open_device(const std::string& address) {
  try {
    return gloo::transport::tcp::CreateDevice(address.c_str());
  } catch (const std::exception&) {
    throw environment_error("Cannot listen for other ranks on {}: it is no address of this host.", address);
  }
}

// Gloo takes the first caller at its port for the peer, so only an answer shows who it was.
void greet(Context& context, int rank, int peer) {
  int heard = -1;
  const auto in = context.createUnboundBuffer(&heard, sizeof heard);
  const auto out = context.createUnboundBuffer(&rank, sizeof rank);
  in->recv(side_of(peer, rank), kGreetingTag);
  out->send(side_of(peer, rank), kGreetingTag);
  in->waitRecv(kGreetingLimit);
  out->waitSend(kGreetingLimit);
  if (heard != peer) throw environment_error("something else answered");
}

// Every limit starts once both ranks are at this link, so a peer that is slow to load trips none.
std::shared_ptr<Context> connect(std::string_view name, const BackendSetup& setup, int peer, Device& device,
                                 Rendezvous& rendezvous) {
  const int rank = setup.topology.rank;
  std::string cause;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const auto swap = [&](std::string_view what, const std::string& value) {
      rendezvous.publish(fmt::format("{}.{}.{}.{}.{}", name, what, attempt, rank, peer), value);
      return rendezvous.await(fmt::format("{}.{}.{}.{}.{}", name, what, attempt, peer, rank));
    };
    std::shared_ptr<Context> context = device.createContext(side_of(rank, peer), 2);
    context->setTimeout(kConnectLimit);
    gloo::transport::Pair& pair = *context->createPair(side_of(peer, rank));
    const std::vector<char> own_address = pair.address().bytes();
    const std::string address = swap("address", {own_address.begin(), own_address.end()});

    std::string outcome(kConnected);
    try {
      pair.connect({address.begin(), address.end()});
      greet(*context, rank, peer);
    } catch (const std::exception& error) {
      outcome = error.what();
    }
    const std::string peer_outcome = swap("outcome", outcome);
    cause = outcome == kConnected ? peer_outcome : outcome;
    if (cause == kConnected) return context;
  }
  throw environment_error(
      "Rank {}, listening on {}, cannot connect with rank {}. Check that their hosts reach each other on any TCP port. "
      "Gloo says: {}",
      rank, setup.address, peer, cause);
}

}  // namespace

Links::Links(std::string_view name, const BackendSetup& setup, std::vector<int> peers, Rendezvous& rendezvous)
    : rank_(setup.topology.rank) {
  if (peers.empty()) return;
  std::signal(SIGPIPE, SIG_IGN);  // Gloo writes without MSG_NOSIGNAL, and a peer's death must not end this rank.
  device_ = open_device(setup.address);
  std::ranges::sort(peers);  // In one order for all, ranks cannot wait for each other in a circle.
  for (const int peer : peers) contexts_[peer] = connect(name, setup, peer, *device_, rendezvous);
}

Links::~Links() = default;

void Links::send(int peer, std::span<const std::byte> bytes, uint64_t tag) {
  start(peer, {const_cast<std::byte*>(bytes.data()), bytes.size()}, tag, true);
}

void Links::receive(int peer, std::span<std::byte> bytes, uint64_t tag) { start(peer, bytes, tag, false); }

// A failure is kept for wait(), so that the peers that live still get their share and find the loss themselves.
void Links::start(int peer, std::span<std::byte> bytes, uint64_t tag, bool sending) {
  auto buffer = contexts_.at(peer)->createUnboundBuffer(bytes.data(), bytes.size());
  try {
    if (sending) {
      buffer->send(side_of(peer, rank_), tag);
    } else {
      buffer->recv(side_of(peer, rank_), tag);
    }
    transfers_.push_back({std::move(buffer), peer, sending});
  } catch (const std::exception&) {
    lost_ = lost_.value_or(peer);
  }
}

void Links::wait() {
  for (const Transfer& transfer : transfers_) {
    if (lost_) break;
    try {
      const bool done = transfer.sending ? transfer.buffer->waitSend(kForever) : transfer.buffer->waitRecv(kForever);
      if (!done) lost_ = transfer.peer;
    } catch (const std::exception&) {
      lost_ = transfer.peer;
    }
  }
  // The unfinished transfers stay: Gloo's thread would spin on data that has no buffer to go to.
  if (lost_) throw PeerLost(fmt::format("Rank {} lost its connection to rank {}.", rank_, *lost_));
  transfers_.clear();
}

}  // namespace lockstep::cpu
