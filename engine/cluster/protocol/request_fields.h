#pragma once

#include "engine/api/rank_messages.h"
#include "engine/cluster/protocol/plan_fields.h"

namespace lockstep {

LOCKSTEP_VALUES(Dialect, Transformers, Mii);
LOCKSTEP_VALUES(FinishReason, Stop, Cancelled);
LOCKSTEP_VALUES(TracedPart, Slice, Choice);
LOCKSTEP_VALUES(ToolChoice, Auto, Required);
LOCKSTEP_VALUES(AnswerPart::Kind, Content, ToolCall);
LOCKSTEP_VALUES(OutputFormat::Kind, Text, Choice);
LOCKSTEP_VALUES(RequestKind, Generate, Detokenize);

LOCKSTEP_FIELDS(ToolCall, id, name, arguments);
LOCKSTEP_FIELDS(ChatMessage, role, content, reasoning, tool_calls, tool_call_id, name);
template <>
inline constexpr size_t kRequiredFields<ChatMessage> = 2;  // Incident files hold messages that have only those.
LOCKSTEP_FIELDS(ChatOptions, tools, tool_choice, required_tool, parallel_tool_calls, reasons, reasoning_effort,
                template_kwargs, prefill, parses_answer, strict_tools);
LOCKSTEP_FIELDS(OutputFormat, kind, source);
LOCKSTEP_FIELDS(AnswerPart, kind, text, tool);
LOCKSTEP_FIELDS(TrialTasks, measures, checks_kernels);
LOCKSTEP_FIELDS(TrialReport, rank, device, gather, kernel_checks, failed_checks);
LOCKSTEP_FIELDS(RankSpec, rank, plan, model_folder, random_weights, threads, access, drill, adapter_folder, trial,
                encrypts_nccl, draft_folder);
LOCKSTEP_FIELDS(TokenBias, token, bias);
LOCKSTEP_FIELDS(GenerationOptions, max_new_tokens, max_length, min_new_tokens, min_length, temperature, top_k, top_p,
                min_p, repetition_penalty, seed, sequences, stop, eos_tokens, ignore_eos, presence_penalty,
                frequency_penalty, logit_bias, top_logprobs, dialect, stop_tokens, add_special_tokens, chat, format,
                prompt_logprobs);
LOCKSTEP_FIELDS(AnswerToken, token, logprob, logits_digest);
LOCKSTEP_FIELDS(BegunSequence, sequence, answer);
LOCKSTEP_FIELDS(Tracing, detailed_step);
LOCKSTEP_FIELDS(Request, id, prompt, options, begun, tracing, encodes_chat, caller, paced, cache_salt, kind);
LOCKSTEP_FIELDS(CancelRequest, request);
LOCKSTEP_FIELDS(MeasureDevice);
LOCKSTEP_FIELDS(RankReady, has_tokenizer, has_chat_template, inexact, notes);
LOCKSTEP_FIELDS(PrefillProgress, request, sequence, done_tokens, total_tokens);
LOCKSTEP_FIELDS(ScoredToken, token, bytes, logprob);
LOCKSTEP_FIELDS(TokenScores, chosen, top_k);
LOCKSTEP_FIELDS(PromptScored, request, sequence, position, scores);
LOCKSTEP_FIELDS(TokenGenerated, request, sequence, text, scores, token, prompt_tokens, parts);
LOCKSTEP_FIELDS(SequenceFinished, request, sequence, text, prompt_tokens, tokens, logprobs, logits_digest, reason, seed,
                sampled, first_token_seconds, decode_seconds, cached_tokens, drafted_tokens, accepted_tokens,
                reasoning_tokens, stop_string, parts);
LOCKSTEP_FIELDS(RequestFailed, request, failure, nonfinite_step, option);
LOCKSTEP_FIELDS(RequestAccepted, request);
LOCKSTEP_FIELDS(PartDigest, site, part, columns, digest, impossible, tile_columns, tiles);
LOCKSTEP_FIELDS(StepTraced, rank, step, parts);

}  // namespace lockstep
