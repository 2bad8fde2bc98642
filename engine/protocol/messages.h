#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/base/setting.h"
#include "engine/checkpoint/content_hashes.h"
#include "engine/checkpoint/locate.h"
#include "engine/model/description.h"
#include "engine/protocol/host_reports.h"
#include "engine/protocol/rank_status.h"
#include "engine/runtime/rank_messages.h"

namespace lockstep {

/// Controller and agent each send a Heartbeat this often, since SSH notices a dead link late or never.
inline constexpr std::chrono::milliseconds kHeartbeatInterval{500};
struct Heartbeat {};

/// An entry of the job's Rendezvous. It travels up to the controller, and down again to every rank.
struct Published {
  std::string key;
  std::string value;
};

/// The leader gets all of these between the same two steps.
struct LeaderCommands {
  std::vector<LeaderCommand> commands;
};

// From the controller to an agent, in the order of a launch.

/// Answered by an Inventory or a Failure.
struct InspectHost {
  std::optional<DeviceKind> device;  ///< Nothing means the GPUs, if there are any.
  std::vector<Setting> environment;  ///< For the agent and its ranks.
};

enum class WeightNeed : uint8_t {
  Required,
  IfPresent,  ///< For a plan: look at weights that are there, and download none.
  None,
};

/// Answered by DownloadProgress, and then a ModelFound or a Failure.
struct FindModel {
  std::string name;
  WeightNeed weights = WeightNeed::Required;
  bool hash_weights = false;
};

struct StartRanks {
  std::vector<RankSpec> ranks;
  bool crowded = false;  ///< The job's ranks on this machine have fewer than two cores each.
};

/// Answered by RanksEnded, after which the agent ends too. A second one can withdraw the patience of the first.
struct StopRanks {
  bool patient = false;  ///< Let the ranks end by themselves, for a bounded time.
};

using ToAgent = std::variant<Heartbeat, InspectHost, FindModel, StartRanks, Published, LeaderCommands, StopRanks>;

// From an agent to the controller.

struct ModelFound {
  std::string folder;
  ModelDescription description;
  std::vector<FileHash> weight_hashes;  ///< If they were asked for.
};

struct RankStatuses {
  std::vector<RankStatus> ranks;
};

struct RankLogged {
  int rank = 0;
  std::string line;
};

struct RankReported {
  int rank = 0;
  RankReport report;
};

struct RanksEnded {
  int count = 0;
};

using FromAgent = std::variant<Heartbeat, Inventory, DownloadProgress, ModelFound, Failure, RankStatuses, RankLogged,
                               RankReported, Published, RanksEnded>;

// Between an agent and a rank.

/// Asks a rank to end by itself.
struct JobOver {};

/// The RankSpec comes first.
using ToRank = std::variant<RankSpec, Published, LeaderCommands, JobOver>;

/// Under a wrapper, the rank is not the process that the agent started.
struct RankStarted {
  int process_id = 0;
};

/// A Failure is a rank's last word.
using FromRank = std::variant<RankStarted, Published, RankReported, Failure>;

}  // namespace lockstep
