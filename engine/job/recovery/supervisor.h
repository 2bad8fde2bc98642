#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "engine/job/controller.h"
#include "engine/job/recovery/incident_keeper.h"

namespace lockstep {

/// A controller like start_controller()'s that also writes incident files and restarts jobs.
///
/// - A verdict's incident file is written before its VerdictChanged is passed on, and before anything is stopped.
/// - A permanent verdict fails no request. Open and later ones wait: RestartJob carries them on from their last token,
///   and StopJob fails them with the verdict. So whoever will not restart must stop the job.
/// - With FaultOptions::recover it restarts by itself, as its RecoveryPolicy decides. Verdicts are then not permanent
///   until it gives up.
/// - A restart has the hosts and the model of the first launch, and sends no JobEnded. If it fails for good, the
///   verdict comes again as permanent, with the cause in its message.
std::unique_ptr<Controller> start_supervised_controller(std::filesystem::path node_program, EventSink sink);

using ControllerFactory = std::function<std::unique_ptr<Controller>(EventSink)>;

/// The same over any controller. `make_controller` is kept, and called again for each Rehearsal.
std::unique_ptr<Controller> supervise(ControllerFactory make_controller, EventSink sink,
                                      SaveIncident save = save_incident);

}  // namespace lockstep
