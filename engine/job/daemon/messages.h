#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/cluster/protocol/codec.h"
#include "engine/job/controller.h"
#include "engine/job/daemon/job_summary.h"
#include "engine/serving/api_server.h"

/// What passes between a client and a controller's process, through encode() and decode().
namespace lockstep {

/// A controller sends its summary to every connection at once, at every change, and at least this often.
inline constexpr std::chrono::seconds kSummaryInterval{1};

/// Asks for the present state and all later events.
struct FollowJob {};

struct DetachJob {};

struct ServeApi {
  std::optional<ApiOptions> options;
};

struct RunBatch {
  BatchOptions options;
};

struct StopBatch {};

/// What the user's computer knows of the other hosts, for a controller on a host. It comes before the LaunchJob.
struct CarriedSsh {
  std::string config;       ///< A Host block for each.
  std::string known_hosts;  ///< Their public keys.
};

using ToController = std::variant<Command, FollowJob, DetachJob, ServeApi, RunBatch, StopBatch, CarriedSsh>;

/// Ends the present state that a FollowJob asks for.
struct CaughtUp {};

struct JobList {
  std::vector<JobSummary> jobs;
};

/// The last two come from the gateway itself, and end the stream.
using FromController = std::variant<Event, JobSummary, CaughtUp, JobList, Failure>;

/// The id inside an event that concerns one request, or null.
inline RequestId* request_of(Event& event) {
  return std::visit(
      [](auto& item) -> RequestId* {
        if constexpr (requires { item.request; }) return &item.request;
        return nullptr;
      },
      event);
}

}  // namespace lockstep
