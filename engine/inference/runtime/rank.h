#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "engine/api/rank_messages.h"
#include "engine/inference/backend/backend.h"

namespace lockstep {

class Drafter;

/// A rank's line to its agent.
class RankLink : public Rendezvous {
 public:
  /// The leader's next command, or nothing if none arrives within `timeout`. Called at every step with a timeout of
  /// zero, so that must be cheap.
  virtual std::optional<LeaderCommand> next_command(std::chrono::milliseconds timeout) = 0;

  /// The rank has loaded its part of the model and joined its peers.
  virtual void report_ready(RankReady ready) = 0;

  /// Sends one message, and may wait for the agent to take it. The leader calls this from its output thread, while its
  /// main thread uses the rest.
  virtual void report(std::vector<RankReport> reports) = 0;

  /// The job is over. The leader then sends its followers home.
  virtual bool closed() = 0;
};

/// The implementations that a program has chosen.
struct RankParts {
  std::function<std::unique_ptr<Backend>(const BackendSetup&, Recorder&)> make_backend;

  /// For a job that speculates, in place of the drafter that its plan names.
  std::function<std::unique_ptr<Drafter>()> make_drafter = nullptr;
};

/// For the rank's place in its plan.
BackendSetup backend_setup(const RankSpec& spec, const WorkLimits& limits);

/// Loads, joins, and serves as leader or follower until the leader's link is closed. After a lost peer or a failed
/// check it stays Halted until its own link is closed. Any other failure is thrown.
void run_rank(const RankSpec& spec, const RankParts& parts, Recorder& recorder, RankLink& link);

}  // namespace lockstep
