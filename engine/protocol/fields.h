#pragma once

#include <string_view>
#include <tuple>

#include "engine/protocol/messages.h"

/// The structs that cross a process boundary, field by field, for codec.cpp. A list that misses a field of its struct
/// does not compile. A change here changes the wire format, and calls for a new kProtocolVersion.
namespace lockstep {

template <typename Struct>
struct Fields;

#define LOCKSTEP_FIELDS(Struct, ...)                              \
  template <>                                                     \
  struct Fields<Struct> {                                         \
    static constexpr std::string_view kName = #Struct;            \
    static constexpr std::string_view kFieldNames = #__VA_ARGS__; \
    static auto of([[maybe_unused]] auto& self) {                 \
      __VA_OPT__(auto& [__VA_ARGS__] = self;)                     \
      return std::tie(__VA_ARGS__);                               \
    }                                                             \
  }

LOCKSTEP_FIELDS(Failure, kind, message);
LOCKSTEP_FIELDS(Range, begin, end);

LOCKSTEP_FIELDS(Site, kind, index);
LOCKSTEP_FIELDS(Drill, rank, step, site, fault);
LOCKSTEP_FIELDS(DeviceInfo, kind, index, name, uuid, total_bytes, free_bytes, memory_bytes_per_second, peer_link);
LOCKSTEP_FIELDS(DeviceUsage, total_bytes, used_bytes, process_bytes);
LOCKSTEP_FIELDS(Record, collective, step, bytes, site, kind, check, entered_ns, left_ns, digest);
LOCKSTEP_FIELDS(RecorderSnapshot, phase, heartbeat, loaded_bytes, kv_tokens_used, records, fault, nonfinite,
                preemptions);

LOCKSTEP_FIELDS(DownloadProgress, file, done_bytes, total_bytes);
LOCKSTEP_FIELDS(ChatMessage, role, content);
LOCKSTEP_FIELDS(ModelDescription, config_json, stored_type);

LOCKSTEP_FIELDS(MemoryPlan, weight_bytes, kv_bytes, workspace_bytes, overhead_bytes, capacity_bytes);
LOCKSTEP_FIELDS(RankPlan, rank, host, device, stage, memory, decode_bytes, portion);
LOCKSTEP_FIELDS(LinkPlan, ranks, is_handover, kind, transfers_per_token, bytes_per_token);
LOCKSTEP_FIELDS(StagePlan, ranks, layers);
LOCKSTEP_FIELDS(JobPlan, type, vocabulary, context, kv_tokens, max_sequences, step_tokens, stages, ranks, notes, misfit,
                links, estimated_tokens_per_second);

LOCKSTEP_FIELDS(RankSpec, rank, plan, model_folder, random_weights, threads, address, drill);
LOCKSTEP_FIELDS(TokenBias, token, bias);
LOCKSTEP_FIELDS(GenerationOptions, max_new_tokens, max_length, min_new_tokens, min_length, temperature, top_k, top_p,
                min_p, repetition_penalty, seed, sequences, stop, end_tokens, ignore_end_tokens, presence_penalty,
                frequency_penalty, logit_bias, top_logprobs, dialect);
LOCKSTEP_FIELDS(Request, id, prompt, options);
LOCKSTEP_FIELDS(CancelRequest, request);
LOCKSTEP_FIELDS(MeasureDevice);
LOCKSTEP_FIELDS(RankReady, has_tokenizer, has_chat_template, inexact);
LOCKSTEP_FIELDS(PrefillProgress, request, sequence, done_tokens, total_tokens);
LOCKSTEP_FIELDS(ScoredToken, token, bytes, logprob);
LOCKSTEP_FIELDS(TokenScores, chosen, likeliest);
LOCKSTEP_FIELDS(TokenGenerated, request, sequence, text, scores);
LOCKSTEP_FIELDS(SequenceFinished, request, sequence, text, prompt_tokens, tokens, logprobs, logits_digest, reason, seed,
                sampled, first_token_seconds, decode_seconds, cached_tokens);
LOCKSTEP_FIELDS(RequestFailed, request, failure, nonfinite_step);
LOCKSTEP_FIELDS(DeviceSpeed, copy_bytes_per_second);

LOCKSTEP_FIELDS(ProcessExit, code, signal, failure, log_tail);
LOCKSTEP_FIELDS(RankStatus, rank, process_id, process, exit, recorder, heartbeat_age_seconds, unmoved_seconds,
                unmoved_cpu_seconds, memory);

LOCKSTEP_FIELDS(Heartbeat);
LOCKSTEP_FIELDS(Published, key, value);
LOCKSTEP_FIELDS(LeaderCommands, commands);
LOCKSTEP_FIELDS(Setting, name, value);
LOCKSTEP_FIELDS(InspectHost, device, environment);
LOCKSTEP_FIELDS(FindModel, name, weights, hash_weights);
LOCKSTEP_FIELDS(FileHash, name, hash);
LOCKSTEP_FIELDS(StartRanks, ranks, crowded);
LOCKSTEP_FIELDS(StopRanks, patient);
LOCKSTEP_FIELDS(Inventory, version, machine, network, cores, addresses, devices);
LOCKSTEP_FIELDS(ModelFound, folder, description, weight_hashes);
LOCKSTEP_FIELDS(RankStatuses, ranks);
LOCKSTEP_FIELDS(RankLogged, rank, line);
LOCKSTEP_FIELDS(RankReported, rank, report);
LOCKSTEP_FIELDS(RanksEnded, count);
LOCKSTEP_FIELDS(JobOver);
LOCKSTEP_FIELDS(RankStarted, process_id);

#undef LOCKSTEP_FIELDS

}  // namespace lockstep
