#pragma once

#include <optional>
#include <span>
#include <string>

#include "engine/api/plan.h"
#include "engine/api/request.h"
#include "engine/base/json.h"
#include "engine/cluster/hostfile/hostfile.h"
#include "engine/diagnosis/verdicts/verdict.h"
#include "engine/serving/batch/batch.h"

/// The JSON that `lockstep` prints. Scripts rely on these keys: add, but never rename. Each result is one
/// line without its newline, and holds no control character.
namespace lockstep::cli {

std::string line_of(const nlohmann::ordered_json& json);

template <typename T, typename Value = nlohmann::ordered_json>
Value or_null(const std::optional<T>& value) {
  return value ? Value(*value) : Value();
}

/// `prompt_logprobs` is empty, or has one for each token of the prompt.
std::string sequence_json(const SequenceFinished& sequence, const nlohmann::ordered_json& recipe,
                          std::span<const double> prompt_logprobs = {});
std::string verdict_json(const Verdict& verdict, const std::optional<std::string>& incident = std::nullopt);
std::string hosts_json(std::span<const Host> hosts);

/// As objects, since they are also parts of a job's report.
nlohmann::ordered_json plan_fields(const JobPlan& plan);
nlohmann::ordered_json progress_fields(const BatchProgress& progress);

}  // namespace lockstep::cli
