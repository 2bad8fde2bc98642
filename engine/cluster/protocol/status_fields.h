#pragma once

#include "engine/cluster/protocol/base_fields.h"
#include "engine/diagnosis/recorder/rank_status.h"

namespace lockstep {

LOCKSTEP_VALUES(CollectiveKind, AllGather, Gather);
LOCKSTEP_VALUES(RankPhase, Starting, Halted);
LOCKSTEP_VALUES(ProcessState, Alive, Exited);

LOCKSTEP_FIELDS(Record, collective, step, bytes, site, kind, check, entered_ns, left_ns, digest);
LOCKSTEP_FIELDS(Lingering, first, steps, seconds);
LOCKSTEP_FIELDS(Pace, lingering, waiting_seconds, window_end, working_seconds);
LOCKSTEP_FIELDS(Decay, tensor, site, first_step, last_step, seconds);
LOCKSTEP_FIELDS(RecorderSnapshot, phase, heartbeat, loaded_bytes, kv_tokens_used, records, fault, nonfinite,
                preemptions, skipped, setting_up, sending, step_tokens, step_pairs, pace, checking_seconds, decay);
LOCKSTEP_FIELDS(ProcessExit, code, signal, failure, log_tail);
LOCKSTEP_FIELDS(AgentQuit, signal, silence_seconds);
LOCKSTEP_FIELDS(RankStatus, rank, process_id, process, exit, recorder, heartbeat_age_seconds, unmoved_seconds,
                unmoved_cpu_seconds, memory, asleep_seconds, nccl_error, log_tail, stack, awaited_file);

}  // namespace lockstep
