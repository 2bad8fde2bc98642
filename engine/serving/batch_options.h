#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "engine/controller/job_options.h"
#include "engine/runtime/request.h"

namespace lockstep {

struct BatchOptions {
  std::filesystem::path input;  ///< A folder or a file.
  std::filesystem::path output;
  JobOptions job;  ///< Of the job that answers, to tell its results from another model's.
  GenerationOptions generation;
  bool chat = false;                    ///< Each prompt is a user's message.
  bool watch = false;                   ///< Follow the input as it changes, and never be done.
  std::optional<std::string> encoding;  ///< Of files that are not Unicode.
};

/// All besides the prompt that decides an answer, as a JSON object of what was given. The split is no part of it.
std::string batch_settings(const BatchOptions& options);

}  // namespace lockstep
