#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/api/request.h"
#include "engine/job/job_options.h"
#include "engine/serving/batch/json_records.h"

namespace lockstep {

enum class InputFormat : uint8_t {
  JsonValues,  ///< One object, a list of them, or JSON Lines.
  Table,       ///< CSV or TSV.
  Lines,       ///< A prompt a line.
};

struct BatchOptions {
  std::filesystem::path input;   ///< A folder or a file.
  std::filesystem::path output;  ///< A folder, or a JSON Lines file.
  JobOptions job;                ///< Of the job that answers, to tell its results from another model's.
  GenerationOptions generation;
  bool chat = false;                        ///< Each prompt is a user's message.
  bool watch = false;                       ///< Follow the input as it changes, and never be done.
  std::optional<std::string> encoding;      ///< Of files without a byte-order mark. The default is UTF-8.
  std::optional<std::string> system;        ///< With `chat`, the message before each prompt.
  std::optional<std::string> prompt_field;  ///< In place of "prompt" and "messages".
  std::optional<std::string> id_field;      ///< In place of "id" and "custom_id".
  std::optional<InputFormat> input_format;  ///< The default goes by a file's name.
};

/// All besides the prompt that decides the answer to a record with these fields, as a JSON object of what was given.
/// The split is no part of it.
std::string batch_settings(const BatchOptions& options, const std::vector<JsonField>& fields = {});

/// Reads such an object back. Throws a Json::exception for a value of another type.
BatchOptions options_of_settings(std::string_view settings);

}  // namespace lockstep
