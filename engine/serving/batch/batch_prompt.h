#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/base/json.h"
#include "engine/serving/batch/batch_options.h"

/// Finds the prompt among a record's fields. Whatever is wrong with it is bad input.
namespace lockstep {

struct RecordPrompt {
  Prompt prompt;
  std::string digest;  ///< Of the prompt as the record gives it, without `system`.
};

/// The names that a prompt's field may have, the usual one first.
std::vector<std::string> prompt_field_names(const BatchOptions& options);

/// Null if there is none.
const JsonField* find_prompt_field(const BatchOptions& options, const std::vector<JsonField>& fields);

/// Whether it is a conversation, and not a text.
bool holds_messages(const JsonField& prompt);

/// `system` goes before a conversation that has no system message.
RecordPrompt prompt_of_record(const BatchOptions& options, const std::vector<JsonField>& fields,
                              const std::optional<std::string>& system);

/// Does that to a conversation. Returns false if there is one already.
bool add_system_message(Prompt& conversation, const std::string& system);

}  // namespace lockstep
