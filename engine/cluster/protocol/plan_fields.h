#pragma once

#include "engine/api/plan.h"
#include "engine/cluster/protocol/base_fields.h"

namespace lockstep {

LOCKSTEP_VALUES(DType, Float32, Float16);
LOCKSTEP_VALUES(Quantisation, None, Fp8);
LOCKSTEP_VALUES(DraftKind, None, Auto);
LOCKSTEP_VALUES(Tuning, Latency, Throughput);
LOCKSTEP_VALUES(Code, None, E4M3);
LOCKSTEP_VALUES(GroupScale, None, E8M0);

LOCKSTEP_FIELDS(QuantFormat, code, scale, group, has_offsets, has_row_scales);
LOCKSTEP_FIELDS(QuantisedModule, name, layers, format);
LOCKSTEP_FIELDS(AdaptedModule, name, layers, rank, scale);
LOCKSTEP_FIELDS(DraftSource, config_json, untied_head, quantised_modules);
LOCKSTEP_FIELDS(DraftPlan, source, context, bytes, pass_cost, token_cost);
LOCKSTEP_FIELDS(MemoryPlan, weight_bytes, kv_bytes, workspace_bytes, overhead_bytes, capacity_bytes, host_bytes);
LOCKSTEP_FIELDS(StepReads, expert_bytes, expert_share, token_bytes, window_token_bytes, window, state_bytes,
                fetched_bytes);
LOCKSTEP_FIELDS(RowWork, layer_products, head_products, quantised_products, narrow_products, head_bytes, sites);
LOCKSTEP_FIELDS(RankPlan, rank, host, device, stage, memory, decode_bytes, shard_ratio, offloaded_layers, reads, work,
                rates, host_index);
LOCKSTEP_FIELDS(LinkPlan, ranks, is_stage_transfer, kind, transfers_per_token, bytes_per_token, is_in_clear);
LOCKSTEP_FIELDS(StagePlan, ranks, layers);
LOCKSTEP_FIELDS(EngineOptions, quantisation, draft, skips_recording, skips_checks, special_tokens_in_messages,
                fp8_cache, draft_tokens);
LOCKSTEP_FIELDS(SizeReasons, context, kv_tokens, max_sequences, step_tokens);
LOCKSTEP_FIELDS(JobPlan, type, vocabulary, context, kv_tokens, max_sequences, step_tokens, stages, ranks, notes, misfit,
                links, estimated_tokens_per_second, engine, tuned_for, reasons, has_dense_sites, untied_head,
                quantised_modules, adapted_modules, estimated_batch_tokens_per_second, drafter);
LOCKSTEP_FIELDS(StageChoice, ranks, layers);
LOCKSTEP_FIELDS(PlanOptions, type, stages, context, kv_tokens, max_sequences, step_tokens, gpu_memory_bytes, split,
                shard_ratios, offload, engine, overcommit, tune_for, fills_memory, requires_encryption);

}  // namespace lockstep
