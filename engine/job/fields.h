#pragma once

#include "engine/cluster/protocol/fields.h"
#include "engine/diagnosis/verdicts/fields.h"
#include "engine/job/controller.h"

/// Commands and events, for a controller that runs in another process.
namespace lockstep {

LOCKSTEP_VALUES(LaunchGoal, Run, Survey);
LOCKSTEP_VALUES(HostStage, Connecting, Prepared);
LOCKSTEP_VALUES(JobPhase, None, Ended);
LOCKSTEP_VALUES(JobCondition, Sound, Failed);

LOCKSTEP_FIELDS(HostFilter, include, exclude, num_nodes, num_gpus);
LOCKSTEP_FIELDS(FaultOptions, incident_folder, keeps_prompts, recover, restart_limit, stall_seconds,
                stall_grace_seconds, probation_seconds);
LOCKSTEP_FIELDS(JobOptions, model, hostfile, filter, ranks, default_cpu_ranks, device, plan, ssh_config, random_weights,
                drill, faults, reconnect_seconds, copy_libraries, avoided, rotation, hosts, variable_notes,
                identifies_model, lora, ports, draft_model);
LOCKSTEP_FIELDS(Rotation, hosts, slots);
LOCKSTEP_FIELDS(Host, name, user, port, slots, line, model, interface, environment, wrapper, ssh);
LOCKSTEP_FIELDS(AvoidedDevice, host, uuid, index, port);
LOCKSTEP_FIELDS(PinnedCopy, host, port, folder, text_hashes, adapter_folder);
LOCKSTEP_FIELDS(JobPin, copies, weight_hashes, leader_text_hashes, cuda_major);
LOCKSTEP_FIELDS(LaunchJob, options, goal, restartable, pin, checks_kernels);
LOCKSTEP_FIELDS(AnswerHostKey, host, trust);
LOCKSTEP_FIELDS(AnswerSecret, host, secret);
LOCKSTEP_FIELDS(ListFolder, host, path);
LOCKSTEP_FIELDS(RestartJob, without_suspects, drill);
LOCKSTEP_FIELDS(StopJob);
LOCKSTEP_FIELDS(RequestGroup, requests);
LOCKSTEP_FIELDS(CancelRequests, first, last);

LOCKSTEP_FIELDS(UnknownHostKey, host, key_type, fingerprint);
LOCKSTEP_FIELDS(SecretPrompt, host, text, echo, retry, subject);
LOCKSTEP_FIELDS(HostProgress, host, stage, detail, done_bytes, total_bytes);
LOCKSTEP_FIELDS(HostKeyQuestion, key);
LOCKSTEP_FIELDS(SecretQuestion, prompt);
LOCKSTEP_FIELDS(JobPlanned, plan, model, devices, pin, model_digest);
LOCKSTEP_FIELDS(LeftOutDevice, host, device, reason);
LOCKSTEP_FIELDS(JobReady, model, left_out);
LOCKSTEP_FIELDS(Grace, number, seconds, is_for_outage, includes_backoff);
LOCKSTEP_FIELDS(JobRestarting, attempt, circumstances);
LOCKSTEP_FIELDS(JobStatus, phase, condition, verdict, incident, grace, restart);
LOCKSTEP_FIELDS(Telemetry, ranks);
LOCKSTEP_FIELDS(RequestCounts, generated_tokens, waiting_sequences, running_sequences);
LOCKSTEP_FIELDS(RequestVerdict, verdict, incident);
LOCKSTEP_FIELDS(JobEnded, failure, ended_ranks, unreachable_hosts, culprit);

}  // namespace lockstep
