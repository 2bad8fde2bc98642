#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/api/request.h"
#include "engine/job/job_options.h"
#include "engine/serving/batch/json_records.h"

namespace lockstep {

struct BatchOptions {
  std::filesystem::path input;  ///< A folder or a file.
  std::filesystem::path output;
  JobOptions job;  ///< Of the job that answers, to tell its results from another model's.
  GenerationOptions generation;
  bool chat = false;                    ///< Each prompt is a user's message.
  bool watch = false;                   ///< Follow the input as it changes, and never be done.
  std::optional<std::string> encoding;  ///< Of files without a byte-order mark. The default is UTF-8.
  std::optional<std::string> system;    ///< With `chat`, the message before each prompt.
};

/// All besides the prompt that decides the answer to a record with these fields, as a JSON object of what was given.
/// The split is no part of it.
std::string batch_settings(const BatchOptions& options, const std::vector<JsonField>& fields = {});

}  // namespace lockstep
