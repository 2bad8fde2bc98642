#pragma once

#include <functional>
#include <memory>

#include "engine/base/unique_fd.h"
#include "engine/controller/controller.h"

namespace lockstep {

/// The life of a controller's process. It launches jobs for the client on `owner`, and lets other clients of this user
/// follow and use them. It returns, with no job left, once the owner has gone without detaching, a detached job has
/// been told to stop, or SIGTERM has come.
void run_job_server(UniqueFd owner, const std::function<std::unique_ptr<Controller>(EventSink)>& make_controller);

}  // namespace lockstep
