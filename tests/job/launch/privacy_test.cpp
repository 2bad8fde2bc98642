// What others on the hosts' network can read of a job, and do to it.

#include <array>
#include <atomic>
#include <deque>
#include <numeric>
#include <thread>

#include <arpa/inet.h>
#include <fmt/ranges.h>
#include <linux/if_packet.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>

#include "engine/os/files.h"
#include "tests/job/launch/cluster_test.h"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

/// Listens on the switch of a NamespaceNetwork, and keeps what TCP carries between its first two hosts.
class Capture {
 public:
  Capture() {
    const int room = 64 << 20;
    ::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof room);
  }

  std::string take() const {
    std::string payloads;
    std::vector<char> packet(1 << 17);
    sockaddr_ll origin{};
    socklen_t length = sizeof origin;
    for (ssize_t size = 0; (size = ::recvfrom(socket_.get(), packet.data(), packet.size(), MSG_DONTWAIT,
                                              reinterpret_cast<sockaddr*>(&origin), &length)) > 0;) {
      const auto* ip = reinterpret_cast<const iphdr*>(packet.data());
      const bool is_tcp = origin.sll_protocol == htons(ETH_P_IP) && ip->protocol == IPPROTO_TCP;
      if (!is_tcp || origin.sll_pkttype == PACKET_OUTGOING || !is_host(ip->saddr) || !is_host(ip->daddr)) continue;
      const char* tcp = &packet[size_t{4} * ip->ihl];
      payloads.append(tcp + size_t{4} * reinterpret_cast<const tcphdr*>(tcp)->doff,
                      std::as_const(packet).data() + size);
    }
    return payloads;
  }

 private:
  static bool is_host(in_addr_t address) {
    return address != ::inet_addr(NamespaceNetwork::address(NamespaceNetwork::kController).c_str());
  }

  UniqueFd socket_{::socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, htons(ETH_P_ALL))};
};

class Privacy : public NamespaceClusterTest {};

// A quarter of the bytes of numbers are signs and exponents, of which there are few. Those of ciphertext are even.
TEST_F(Privacy, ACaptureHoldsNeitherTokenIdsNorActivations) {
  std::vector<TokenId> prompt(200);
  std::iota(prompt.begin(), prompt.end(), 100);
  const std::string some_ids(reinterpret_cast<const char*>(&prompt[50]), 2 * sizeof(TokenId));
  const Arguments hosts = on("node-a slots=2\nnode-b slots=2");
  expect_bits_of_one_rank(hosts);  // Copying the bundle would fill the capture.
  const Capture capture;
  network().run(0, "bash -c 'echo in-the-clear >/dev/tcp/" + NamespaceNetwork::address(1) + "/22'");
  ASSERT_THAT(capture.take(), testing::HasSubstr("in-the-clear"));

  const Arguments request = on_fixture(
      "generate", "llama", fmt::format("--prompt-ids {} --max-new-tokens 20 --ignore-eos", fmt::join(prompt, ",")));
  const Json digest = run_json(request).at(0).at("logits_digest");
  for (const char* split : {"", "--stages 1"}) {
    EXPECT_EQ(run_json(request + words(split) + hosts).at(0).at("logits_digest"), digest);
    const std::string traffic = capture.take();
    const size_t hidden_size = read_json_file(fixture("llama/config.json")).at("hidden_size");
    constexpr size_t kProbeBytes = 2 << 16;
    EXPECT_GT(traffic.size(), kProbeBytes + prompt.size() * hidden_size * sizeof(float));
    EXPECT_EQ(traffic.find(some_ids), std::string::npos);
    std::array<size_t, 256> counts{};
    for (const unsigned char byte : traffic) ++counts[byte];
    // Below these are the bytes that TLS frames its records with.
    EXPECT_LT(*std::max_element(counts.begin() + 0x20, counts.end()), traffic.size() / 256 * 3 / 2) << split;
  }
}

TEST_F(Privacy, AJobKeepsToItsPortsAndTurnsAwayStrangersWhoCallThemAllTheWhile) {
  constexpr Range kPorts{50000, 50002};
  for (const int host : {0, 1}) {
    network().run(host,
                  "nft 'add rule inet test in iifname != lo tcp dport != { 22, 50000-50001 } tcp flags & (syn | ack) "
                  "== syn drop'");
  }
  std::atomic<int> calls = 0;
  const std::jthread stranger([&](const std::stop_token& stop) {
    std::deque<UniqueFd> open;
    for (int turn = 0; !stop.stop_requested(); ++turn, std::this_thread::sleep_for(100us)) {
      const sockaddr_in address{
          AF_INET, htons(kPorts.begin + turn % 2), {::inet_addr(NamespaceNetwork::address(turn / 2 % 2).c_str())}};
      UniqueFd caller(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
      if (::connect(caller.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) continue;
      if (++calls % 2 == 0) ::send(caller.get(), "\x16\x03\x01\x00\x04junk", 9, MSG_NOSIGNAL);
      open.push_back(std::move(caller));
      if (open.size() > 400) open.pop_front();
    }
  });
  const Arguments hosts = on("node-a slots=2\nnode-b slots=2");
  expect_bits_of_one_rank(hosts + words("--ports 50000-50001"));
  EXPECT_GT(calls, 0);
  expect_refusal(generate() + hosts, 1, "name them with --ports");
  expect_refusal(generate() + hosts + words("--ports 50001-50000"), 2, "no range of ports");
}

TEST_F(Privacy, NothingListensOnceTheRanksHaveJoined) {
  send(LaunchJob{job("node-a slots=2\nnode-b slots=2")});
  events().await<JobReady>();
  for (const int host : {0, 1}) EXPECT_EQ(network().run(host, "ss -Htln '( not sport = :22 )'"), "");
}

}  // namespace
}  // namespace lockstep::test
