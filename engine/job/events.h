#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/api/model_source.h"
#include "engine/api/rank_messages.h"
#include "engine/cluster/bundle/node_channel.h"
#include "engine/cluster/protocol/host_reports.h"
#include "engine/diagnosis/recorder/rank_status.h"
#include "engine/job/job_options.h"
#include "engine/job/job_status.h"
#include "engine/job/launch/job_pin.h"

namespace lockstep {

enum class HostStage : uint8_t { Connecting, Copying, Inspecting, Downloading, Receiving, Hashing, Checking, Prepared };

/// How far a host has come, before its ranks start.
struct HostProgress {
  std::string host;
  HostStage stage = HostStage::Connecting;
  std::string detail;      ///< The file being downloaded, received or hashed, or the check being made.
  int64_t done_bytes = 0;  ///< While bytes are moved or hashed.
  int64_t total_bytes = 0;
};

/// The launch waits for an AnswerHostKey. Questions come one at a time.
struct HostKeyQuestion {
  UnknownHostKey key;
};

/// The launch waits for an AnswerSecret.
struct SecretQuestion {
  SecretPrompt prompt;
};

/// Ranks start now, unless the plan has a misfit.
struct JobPlanned {
  JobPlan plan;
  ModelDescription model;              ///< What the plan was made from.
  std::vector<AvoidedDevice> devices;  ///< For each rank: what to avoid, to do without it.
  JobPin pin;                          ///< For a restart.
  std::string model_digest;            ///< Of the content of the model's files. Empty if they were not hashed.
};

/// A device or a host that the job does without, until it is tried again.
struct LeftOutDevice {
  std::string host;
  std::string device;  ///< "GPU 1" or "CPU rank 1". Empty for the whole host.
  std::string reason;
};

/// Every rank has loaded and joined.
struct JobReady {
  RankReady model;
  std::vector<LeftOutDevice> left_out;
};

/// The latest of each rank that has reported, about ten times a second. It supersedes the one before.
struct Telemetry {
  std::vector<RankStatus> ranks;
};

/// Of all the job's requests. It comes when they have changed, at most ten times a second.
struct RequestCounts {
  int64_t generated_tokens = 0;
  int waiting_sequences = 0;  ///< They have no token yet.
  int running_sequences = 0;

  bool operator==(const RequestCounts&) const = default;
};

/// Explains the RequestFailed that follows it. The job carries on.
struct RequestVerdict {
  Verdict verdict;
  std::optional<std::string> incident;
};

/// The last event of a job. Every request has ended before it, and every process, except on the hosts named here.
struct JobEnded {
  std::optional<Failure> failure;  ///< Why the launch failed, if it did.
  int ended_ranks = 0;
  std::vector<std::string> unreachable_hosts;
  std::optional<AvoidedDevice> culprit;  ///< The host or device without which the launch might have worked.
};

using Event = std::variant<HostProgress, HostKeyQuestion, SecretQuestion, HostSurveyed, HostCheck, FolderListed,
                           JobStatus, JobPlanned, JobReady, JobRestarting, JobEnded, Telemetry, LogLine, RequestCounts,
                           PrefillProgress, PromptScored, TokenGenerated, SequenceFinished, RequestVerdict,
                           RequestFailed, DeviceSpeed, StepTraced>;

}  // namespace lockstep
