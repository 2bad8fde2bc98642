#pragma once

#include "engine/cluster/protocol/status_fields.h"
#include "engine/diagnosis/verdicts/diagnose.h"

namespace lockstep {

LOCKSTEP_VALUES(VerdictKind, Stalled, Slow);

LOCKSTEP_FIELDS(Doubt, seconds, since, answers, digests);
LOCKSTEP_FIELDS(Verdict, kind, ranks, waiting, step, collective, site, message, evidence, advice, names_links, doubt);
LOCKSTEP_FIELDS(RankObservation, status, silence_seconds, link_closed, agent_quit, is_local);
LOCKSTEP_FIELDS(JobObservation, ranks, has_work, stall_seconds, broken_links);

}  // namespace lockstep
