#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/cluster/node_channel.h"
#include "engine/diagnosis/verdict.h"
#include "engine/protocol/rank_status.h"
#include "engine/runtime/rank_messages.h"

namespace lockstep {

enum class HostStage : uint8_t { Connecting, Copying, Inspecting, Downloading, Prepared };

/// How far a host has come, before its ranks start.
struct HostProgress {
  std::string host;
  HostStage stage = HostStage::Connecting;
  std::string detail;      ///< The file being downloaded.
  int64_t done_bytes = 0;  ///< While copying and downloading.
  int64_t total_bytes = 0;
};

/// The launch waits for an AnswerHostKey. Questions come one at a time.
struct HostKeyQuestion {
  UnknownHostKey key;
};

/// Ranks start now, unless the plan has a misfit.
struct JobPlanned {
  JobPlan plan;
};

/// Every rank has loaded and joined.
struct JobReady {
  RankReady model;
};

/// The latest of each rank that has reported, about ten times a second. It supersedes the one before.
struct Telemetry {
  std::vector<RankStatus> ranks;
};

struct LogLine {
  std::string host;
  std::optional<int> rank;
  std::string text;
};

/// The verdict is new, has a newer wording (waiting times grow), or has cleared. The job is kept as it is until
/// StopJob, so that it can be inspected. Only Stalled, Transport and Unreachable (while the channel is open) can clear,
/// and requests outlast those; a NonFinite verdict comes just before the RequestFailed that it explains, and the job
/// carries on; the other kinds fail every open request, and every later one.
struct VerdictChanged {
  std::optional<Verdict> verdict;
  bool permanent = false;  ///< The job cannot carry on.
};

/// The last event of a job. Every request has ended before it, and every process, except on the hosts named here.
struct JobEnded {
  std::optional<Failure> failure;  ///< Why the launch failed, if it did.
  int ended_ranks = 0;
  std::vector<std::string> unreachable_hosts;
};

using Event = std::variant<HostProgress, HostKeyQuestion, JobPlanned, JobReady, Telemetry, LogLine, VerdictChanged,
                           PrefillProgress, TokenGenerated, SequenceFinished, RequestFailed, DeviceSpeed, JobEnded>;

}  // namespace lockstep
