#include "app/cli/terminal/json_format.h"

#include <nlohmann/json.hpp>

#include "engine/base/unicode/harmless.h"
#include "engine/serving/verdict_json.h"

namespace lockstep::cli {
namespace {

using Ordered = nlohmann::ordered_json;

Ordered rank_json(const RankPlan& rank) {
  return {{"rank", rank.rank},
          {"host", rank.host},
          {"device", label(rank.device)},
          {"stage", rank.stage},
          {"share", rank.shard_ratio},
          {"weight_bytes", rank.memory.weight_bytes},
          {"kv_bytes", rank.memory.kv_bytes},
          {"workspace_bytes", rank.memory.workspace_bytes},
          {"overhead_bytes", rank.memory.overhead_bytes},
          {"capacity_bytes", rank.memory.capacity_bytes},
          {"host_bytes", rank.memory.host_bytes},
          {"offloaded_layers", rank.offloaded_layers}};
}

Ordered reasons_json(const SizeReasons& reasons) {
  return {{"context", reasons.context},
          {"kv_tokens", reasons.kv_tokens},
          {"max_sequences", reasons.max_sequences},
          {"step_tokens", reasons.step_tokens}};
}

}  // namespace

// JSON itself escapes only the controls below U+0020.
std::string line_of(const Ordered& json) {
  return harmless_json(json.dump(-1, ' ', false, Ordered::error_handler_t::replace));
}

std::string sequence_json(const SequenceFinished& sequence, const Ordered& recipe,
                          std::span<const double> prompt_logprobs) {
  Ordered line{{"text", sequence.text},
               {"prompt_tokens", sequence.prompt_tokens},
               {"tokens", sequence.tokens},
               {"logprobs", sequence.logprobs},
               {"logits_digest", fmt::format("{:016x}", sequence.logits_digest)},
               {"finish_reason", to_string(sequence.reason)},
               {"seed", sequence.seed},
               {"drafted_tokens", sequence.drafted_tokens},
               {"accepted_tokens", sequence.accepted_tokens},
               {"sequence", sequence.sequence}};
  if (!prompt_logprobs.empty()) {
    line["prompt_logprobs"] = prompt_logprobs;
    line["prompt_logprobs"][0] = nullptr;  // Nothing predicts the first token.
  }
  line["lockstep"] = recipe;
  return line_of(line);
}

std::string verdict_json(const Verdict& verdict, const std::optional<std::string>& incident) {
  return line_of({{"verdict", verdict_fields(verdict)}, {"incident", or_null(incident)}});
}

std::string hosts_json(std::span<const Host> hosts) {
  Ordered list = Ordered::array();
  for (const Host& host : hosts) {
    list.push_back({{"name", host.name},
                    {"user", or_null(host.user)},
                    {"port", or_null(host.port)},
                    {"slots", or_null(host.slots)}});
  }
  return line_of({{"hosts", list}});
}

Ordered plan_fields(const JobPlan& plan) {
  Ordered ranks = Ordered::array();
  for (const RankPlan& rank : plan.ranks) ranks.push_back(rank_json(rank));
  Ordered stages = Ordered::array();
  for (const StagePlan& stage : plan.stages) {
    stages.push_back({{"first_layer", stage.layers.begin}, {"layers", stage.layers.size()}});
  }
  Ordered links = Ordered::array();
  for (const LinkPlan& link : plan.links) {
    links.push_back({{"stage", plan.ranks[link.ranks.begin].stage},
                     {"carries", link.is_stage_transfer ? "handover" : "gathers"},
                     {"over", to_string(link.kind)},
                     {"transfers_per_token", link.transfers_per_token},
                     {"bytes_per_token", link.bytes_per_token},
                     {"in_the_clear", link.is_in_clear}});
  }
  return {{"fits", !plan.misfit},
          {"dtype", to_string(plan.type)},
          {"weights", plan.weights_name()},
          {"context", plan.context},
          {"kv_dtype", plan.engine.fp8_cache ? "fp8" : to_string(plan.type)},
          {"kv_tokens", plan.kv_tokens},
          {"max_sequences", plan.max_sequences},
          {"step_tokens", plan.step_tokens},
          {"draft", to_string(plan.engine.draft)},
          {"draft_bytes", plan.drafter ? plan.drafter->bytes : 0},
          {"tune_for", to_string(plan.tuned_for)},
          {"reasons", reasons_json(plan.reasons)},
          {"stages", stages},
          {"ranks", ranks},
          {"links", links},
          {"estimated_tokens_per_second", plan.estimated_tokens_per_second},
          {"estimated_batch_tokens_per_second", plan.estimated_batch_tokens_per_second},
          {"measured", plan.is_measured()},
          {"notes", plan.notes},
          {"misfit", or_null(plan.misfit)}};
}

Ordered progress_fields(const BatchProgress& progress) {
  return {{"total", progress.total()},    {"answered", progress.answered}, {"skipped", progress.skipped},
          {"failed", progress.failed},    {"remaining", progress.open},    {"truncated", progress.truncated},
          {"replaced", progress.replaced}};
}

}  // namespace lockstep::cli
