#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "engine/controller/controller.h"

namespace lockstep {

/// A controller like start_controller()'s that also writes incident files and restarts jobs.
///
/// - A verdict's incident file is written before its VerdictChanged is passed on, and before anything is stopped.
/// - A permanent verdict fails no request. Open and later ones wait: RestartJob carries them on from their last token,
///   and StopJob fails them with the verdict. So whoever will not restart must stop the job.
/// - With FaultOptions::recover it restarts by itself, at once or after a stall's grace. Verdicts are then not
///   permanent until the attempts are used up.
/// - A restart sends no JobEnded. If it fails, the verdict comes again as permanent, with the cause in its evidence.
std::unique_ptr<Controller> start_supervised_controller(std::filesystem::path node_program, EventSink sink);

/// How long a verdict that may clear is left to do so, before a restart or a command's end. A host that is out of reach
/// has the time to reconnect, unless no grace at all is wanted.
double grace_seconds(const JobOptions& options, VerdictKind kind);

using ControllerFactory = std::function<std::unique_ptr<Controller>(EventSink)>;

/// The same over any controller.
std::unique_ptr<Controller> supervise(const ControllerFactory& make_controller, EventSink sink);

}  // namespace lockstep
