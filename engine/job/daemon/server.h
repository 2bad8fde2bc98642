#pragma once

#include <atomic>
#include <string>

#include "engine/base/unique_fd.h"
#include "engine/job/recovery/supervisor.h"

namespace lockstep {

/// The life of a controller's process. It launches jobs for the client on `owner`, and lets other clients of this user
/// follow and use them. It returns, with no job left, once the owner has gone without detaching, a detached job has
/// been told to stop, or `terminated` is set.
void run_job_server(std::string id, UniqueFd owner, const ControllerFactory& make_controller,
                    const std::atomic<bool>& terminated);

}  // namespace lockstep
