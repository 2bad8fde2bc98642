#pragma once

#include <string>

#include "engine/serving/parameters.h"

namespace lockstep {

/// A call of OpenAI's /v1/responses. The server stores nothing, so each brings its whole conversation.
struct ResponsesCall {
  Work work;

  // The JSON of the fields that a response repeats.
  std::string tools;
  std::string tool_choice;
};

/// Whatever is wrong or unsupported is an ApiError that names the field.
ResponsesCall read_responses_call(Parameters parameters);

}  // namespace lockstep
