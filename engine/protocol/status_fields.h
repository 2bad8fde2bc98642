#pragma once

#include "engine/protocol/base_fields.h"
#include "engine/protocol/rank_status.h"

namespace lockstep {

LOCKSTEP_FIELDS(Record, collective, step, bytes, site, kind, check, entered_ns, left_ns, digest);
LOCKSTEP_FIELDS(RecorderSnapshot, phase, heartbeat, loaded_bytes, kv_tokens_used, records, fault, nonfinite,
                preemptions);
LOCKSTEP_FIELDS(ProcessExit, code, signal, failure, log_tail);
LOCKSTEP_FIELDS(RankStatus, rank, process_id, process, exit, recorder, heartbeat_age_seconds, unmoved_seconds,
                unmoved_cpu_seconds, memory);

}  // namespace lockstep
