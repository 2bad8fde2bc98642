#pragma once

#include <optional>

#include "app/options/command_line.h"
#include "engine/serving/api_server.h"
#include "engine/serving/batch/batch_options.h"

/// The options that `start` shares with `serve` and `batch`.
namespace lockstep::cli {

/// Any of them fills `api`.
void declare_api_options(const OptionGroup& command, std::optional<ApiOptions>& api);

/// With the defaults that come from the job and the environment. What is unsafe or out of range is bad input.
ApiOptions completed(ApiOptions api, const JobOptions& job);

void declare_batch_options(const OptionGroup& command, BatchOptions& batch);

}  // namespace lockstep::cli
