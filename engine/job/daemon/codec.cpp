#include "engine/cluster/protocol/wire.h"
#include "engine/job/daemon/messages.h"
#include "engine/job/fields.h"

namespace lockstep {

LOCKSTEP_VALUES(JobStanding, Launching, Lost);
LOCKSTEP_FIELDS(NamedKey, name, key);
LOCKSTEP_FIELDS(ApiOptions, model, host, port, key, max_queue, max_body_bytes, shutdown_grace_seconds, named_keys,
                allowed_origins, request_log, tls_certificate, tls_key);
LOCKSTEP_VALUES(InputFormat, JsonValues, Lines);
LOCKSTEP_FIELDS(BatchOptions, input, output, job, generation, chat, watch, encoding, system, prompt_field, id_field,
                input_format);
LOCKSTEP_FIELDS(BatchProgress, answered, skipped, failed, open, truncated, replaced);
LOCKSTEP_FIELDS(BatchError, origin, message);
LOCKSTEP_FIELDS(BatchSummary, input, output, progress, ended, failure, errors);
LOCKSTEP_FIELDS(JobSummary, id, machine, process_id, started, detached, standing, detail, options, ranks, verdict,
                api_url, api_failure, batch, generated_tokens, waiting_sequences, running_sequences);
LOCKSTEP_FIELDS(FollowJob);
LOCKSTEP_FIELDS(DetachJob);
LOCKSTEP_FIELDS(ServeApi, options);
LOCKSTEP_FIELDS(RunBatch, options);
LOCKSTEP_FIELDS(StopBatch);
LOCKSTEP_FIELDS(CarriedSsh, config, known_hosts);
LOCKSTEP_FIELDS(CaughtUp);
LOCKSTEP_FIELDS(JobList, jobs);

template std::string encode(const ToController&);
template std::string encode(const FromController&);
template ToController decode(std::string_view);
template FromController decode(std::string_view);

}  // namespace lockstep
