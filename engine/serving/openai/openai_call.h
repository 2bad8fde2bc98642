#pragma once

#include <optional>
#include <string>

#include "engine/base/json.h"
#include "engine/serving/work.h"

namespace lockstep {

/// A call of /v1/chat/completions or /v1/completions.
struct OpenAiCall {
  bool is_chat = false;
  std::optional<std::string> model;
  Work work;
  bool stream_usage = false;
  bool echo = false;  ///< Then every prompt is text.
  bool token_ids = false;
};

/// Whatever is wrong or unsupported is an ApiError that names the field.
OpenAiCall read_chat_call(const Json& body);
OpenAiCall read_completion_call(const Json& body);

}  // namespace lockstep
