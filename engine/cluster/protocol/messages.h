#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/api/model_source.h"
#include "engine/api/rank_messages.h"
#include "engine/base/setting.h"
#include "engine/cluster/protocol/host_facts.h"
#include "engine/cluster/protocol/host_reports.h"
#include "engine/cluster/protocol/probe_messages.h"
#include "engine/cluster/protocol/transfer_messages.h"
#include "engine/diagnosis/recorder/rank_status.h"

namespace lockstep {

/// Controller and agent each send a Heartbeat this often, since SSH notices a dead link late or never.
inline constexpr std::chrono::milliseconds kHeartbeatInterval{500};
struct Heartbeat {
  uint64_t received = 0;  ///< How many of the other side's numbered frames (unconfirmed_frames.h) have arrived.
};

/// After this much silence the network counts as down, and JobOptions::reconnect_seconds begin.
inline constexpr std::chrono::seconds kSuspectSilence{5};

/// Each side's first message over a new channel to an agent that is running already.
struct Resume {
  int generation = 0;  ///< Rises with each channel.
  uint64_t received = 0;
};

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

/// Answered by HostInspected.
struct InspectHost {
  std::optional<DeviceKind> device;  ///< Nothing means the GPUs, if there are any.
  std::vector<Setting> environment;  ///< For the agent and its ranks. A later one wins.
  std::optional<double> reconnect_seconds;
};

/// Answered by FolderListed.
struct BrowseFolder {
  std::string path;
};

enum class WeightNeed : uint8_t {
  Required,
  IfPresent,  ///< For a plan: look at weights that are there, and download none.
  None,
  Previewed,  ///< As Required, but quantised weights that are still on the hub are only described, from their headers.
};

/// Answered by DownloadProgress and HashProgress, and then a ModelFound, a ModelFailed or a TokenWanted.
struct FindModel {
  std::string name;
  WeightNeed weights = WeightNeed::Required;
  bool hash_files = false;
  std::string pinned_folder;  ///< Where the job's first launch found it. It wins over the name, if it is still there.
  HubAccess hub;
  std::string adapter;  ///< A folder or a hub name, or empty. It is fetched whatever `weights` says.
  std::string pinned_adapter_folder;
  std::string
      draft_model;  ///< Named as the model is, or empty. No answer depends on it, so it is not hashed or pinned.

  bool requires_weights() const { return weights == WeightNeed::Required || weights == WeightNeed::Previewed; }
  std::string& name_of(Artifact artifact) {
    return artifact == Artifact::Adapter ? adapter : artifact == Artifact::DraftModel ? draft_model : name;
  }
};

struct StartRanks {
  std::vector<RankSpec> ranks;
  bool crowded = false;  ///< The job's ranks on this machine have fewer than two cores each.
  std::vector<Setting> environment;
};

/// Kills the ranks of a trial, to make way for others. Answered by RanksDismissed.
struct DismissRanks {};

/// Answered by RanksEnded, after which the agent ends too. A second one can cut short the wait that the first allowed.
struct StopRanks {
  bool patient = false;  ///< Let the ranks end by themselves, for a bounded time.
};

using ToAgent = std::variant<Heartbeat, Resume, InspectHost, BrowseFolder, FindModel, OfferFiles, ListenForProbes,
                             ProbePeers, EndProbes, StartRanks, DismissRanks, Published, LeaderCommands, StopRanks>;

// From an agent to the controller.

/// Its first message.
struct AgentStarted {
  std::string socket;  ///< For `lockstep-node relay SOCKET`, which leads to this agent again.
};

struct HostInspected {
  Inventory inventory;
  HostFacts facts;
};

struct HashProgress {
  DownloadProgress progress;
};

struct ModelFailed {
  Failure failure;
  bool absent = false;                 ///< See ModelAbsent.
  Artifact lacking = Artifact::Model;  ///< What is absent.
};

/// See TokenNeeded. It is answered by another FindModel.
struct TokenWanted {
  std::string cached_commit;
};

struct ModelFound {
  std::string folder;  ///< Without links, which may come to lead elsewhere.
  ModelDescription description;
  std::vector<FileHash> weight_hashes;     ///< If they were asked for.
  std::optional<Failure> weights_failure;  ///< For WeightNeed::IfPresent: why those of a folder were not looked at.
  std::vector<FileHash> text_hashes;       ///< Of its config, tokenizer and the like, if hashes were asked for.
  std::optional<uint64_t> stamp;           ///< Of all those files before they were read, for WeightNeed::Required.
  std::string adapter_folder;              ///< Its files count among the weights.
  bool is_preview = false;                 ///< The weights are on the hub, and only their headers were read.
  std::optional<Failure> formats_failure;  ///< Why the formats of a quantised model's matrices are not known.
  std::string draft_folder;

  /// Of a file that the hashes name.
  const std::string& folder_of(std::string_view file) const {
    return file.starts_with("adapter_") && !adapter_folder.empty() ? adapter_folder : folder;
  }
};

struct RankStatuses {
  std::vector<RankStatus> ranks;
};

struct RankLogged {
  int rank = 0;
  std::string line;
};

struct RankJoined {
  int rank = 0;
  RankReady ready;
};

/// What a rank has to say after a step, or after the commands before one, in order. The agent passes it on unparsed.
struct RankReported {
  std::vector<RankReport> reports;
};

struct RanksEnded {
  int count = 0;
};

struct RanksDismissed {};

using FromAgent = std::variant<Heartbeat, Resume, AgentStarted, HostInspected, FolderListed, DownloadProgress,
                               HashProgress, ModelFound, ModelFailed, TokenWanted, WantBytes, ReceiveProgress,
                               FilesReceived, ProbeListening, PeersProbed, Failure, RankStatuses, RankLogged,
                               RankJoined, RankReported, Published, TrialReport, RanksDismissed, AgentQuit, RanksEnded>;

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
using FromRank = std::variant<RankStarted, Published, RankJoined, RankReported, TrialReport, Failure>;

}  // namespace lockstep
