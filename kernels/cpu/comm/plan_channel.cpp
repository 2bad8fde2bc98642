#include <algorithm>
#include <array>

#include "kernels/cpu/comm/links.h"
#include "kernels/cpu/cpu.h"

namespace lockstep::cpu {
namespace {

std::vector<int> partners(const Topology& topology) {
  if (topology.rank != topology.leader()) return {topology.leader()};
  std::vector<int> followers;
  for (int rank = 0; rank < topology.ranks(); ++rank) {
    if (rank != topology.leader()) followers.push_back(rank);
  }
  return followers;
}

/// A plan travels as its length and its first bytes, and then the rest if there is any. Gloo sends only to a rank that
/// is ready to receive, so a follower asks for the next plan as soon as it has one, ahead of the leader.
class GlooPlanChannel final : public PlanChannel {
 public:
  GlooPlanChannel(const BackendSetup& setup, Rendezvous& rendezvous)
      : leader_(setup.topology.leader()),
        partners_(partners(setup.topology)),
        links_("plans", setup, partners_, rendezvous) {
    if (setup.topology.rank != leader_) ask_for_head();
  }

  void send_to_followers(const std::string& bytes, Range ranks) override {
    head_.length = bytes.size();
    const size_t in_head = bytes.copy(head_.start.data(), head_.start.size());
    rest_.assign(bytes, in_head);
    for (const int follower : partners_) {
      if (!ranks.contains(follower)) continue;
      links_.send(follower, head_bytes().first(sizeof head_.length + in_head), kHeadTag);
      if (!rest_.empty()) links_.send(follower, std::as_bytes(std::span(rest_)), kRestTag);
    }
    links_.wait();
  }

  std::string receive_from_leader() override {
    links_.wait();
    std::string bytes(head_.start.data(), std::min<size_t>(head_.length, head_.start.size()));
    if (head_.length > bytes.size()) {
      rest_.resize(head_.length - bytes.size());
      links_.receive(leader_, std::as_writable_bytes(std::span(rest_)), kRestTag);
      links_.wait();
      bytes += rest_;
    }
    ask_for_head();
    return bytes;
  }

 private:
  static constexpr uint64_t kHeadTag = 0;
  static constexpr uint64_t kRestTag = 1;

  struct Head {
    uint64_t length = 0;
    std::array<char, size_t{64} << 10> start{};
  };

  std::span<std::byte> head_bytes() { return std::as_writable_bytes(std::span(&head_, 1)); }
  void ask_for_head() { links_.receive(leader_, head_bytes(), kHeadTag); }

  int leader_;
  std::vector<int> partners_;
  Head head_;
  std::string rest_;
  Links links_;  // Last, so that it ends before the memory that it may still write.
};

}  // namespace

std::unique_ptr<PlanChannel> connect_plan_channel(const BackendSetup& setup, Rendezvous& rendezvous) {
  return std::make_unique<GlooPlanChannel>(setup, rendezvous);
}

}  // namespace lockstep::cpu
