#pragma once

#include <atomic>
#include <string>

#include "engine/job/controller.h"
#include "engine/os/unique_fd.h"

namespace lockstep {

/// What signals have asked of a controller's process.
enum class Shutdown : uint8_t {
  No,
  AfterOpenCalls,  ///< Those of the API get their shutdown grace.
  Now,
};

/// The life of a controller's process. It launches jobs for the client on `owner`, and lets other clients of this user
/// follow and use them. It returns, with no job left, once the owner has gone without detaching, a detached job has
/// been told to stop, or `shutdown` says so.
void run_job_server(std::string id, UniqueFd owner, const ControllerFactory& make_controller,
                    const std::atomic<Shutdown>& shutdown);

}  // namespace lockstep
