#pragma once

#include "engine/cluster/protocol/status_fields.h"
#include "engine/job/watch_events.h"

namespace lockstep {

LOCKSTEP_VALUES(VerdictKind, Stalled, Slow);

LOCKSTEP_FIELDS(Verdict, kind, ranks, waiting, step, collective, site, message, evidence, advice, names_links);
LOCKSTEP_FIELDS(RankObservation, status, silence_seconds, link_closed, agent_quit, is_local);
LOCKSTEP_FIELDS(JobObservation, ranks, has_work, stall_seconds, broken_links);
LOCKSTEP_FIELDS(Telemetry, ranks);
LOCKSTEP_FIELDS(VerdictChanged, verdict, permanent, incident, basis, outage, backoff_seconds);
LOCKSTEP_FIELDS(JobRestarting, attempt, reason);

}  // namespace lockstep
