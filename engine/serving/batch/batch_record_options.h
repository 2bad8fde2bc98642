#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/serving/batch/batch_options.h"
#include "engine/serving/batch/json_records.h"

namespace lockstep {

/// How one record is answered.
struct RecordOptions {
  GenerationOptions generation;
  std::optional<std::string> system;
  bool chat = false;  ///< The prompt goes through the chat template.
};

/// The batch's options, overridden by those of the record's fields that are settings in OpenAI's API, transformers or
/// vLLM. A setting that has a bad value, or would change the answer in a way that a batch lacks, is bad input that
/// names it.
RecordOptions options_of_record(const BatchOptions& batch, const std::vector<JsonField>& fields);

}  // namespace lockstep
