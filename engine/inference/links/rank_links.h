#pragma once

#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/inference/backend/backend.h"
#include "engine/inference/links/inbox.h"
#include "engine/inference/links/outbox.h"

namespace lockstep {

/// All of a rank's own connections: for step plans, between stages, and for the gathers of a back end that has no way
/// of its own. A rank listens only until the peers that it expects have called.
class RankLinks final : public Links {
 public:
  /// All ranks construct theirs together. It must end before `backend`, whose memory it uses.
  RankLinks(const BackendSetup& setup, const LinkAccess& access, Rendezvous& rendezvous, Backend& backend);

  /// On the leader: to every other rank, without waiting for any.
  void send_plan(std::string plan);

  /// On any other rank: the leader's next, or nothing at the deadline.
  std::optional<std::string> receive_plan(const Deadline& deadline = {});

  void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) override;
  std::span<std::byte> next_stage_buffer() override;
  void send_to_next_stage(size_t bytes) override;
  std::span<const std::byte> receive_from_previous_stage(size_t bytes) override;

 private:
  std::chrono::microseconds spin_;  ///< For which a rank polls before it sleeps, since waking takes 0.1 ms.
  bool expects_plan_ = false;       ///< It has just run a step.
  std::list<Outbox> followers_;
  std::optional<TlsLink> leader_;
  std::map<int, TlsLink> stage_peers_;
  std::optional<Inbox> previous_stage_;
  std::optional<Outbox> next_stage_;
  std::vector<std::span<std::byte>> outgoing_;
  size_t sent_ = 0;
};

}  // namespace lockstep
