#pragma once

#include "engine/serving/parameters.h"

namespace lockstep {

/// A call of /v1/chat/completions or /v1/completions.
struct OpenAiCall {
  bool is_chat = false;
  Work work;
  bool stream_usage = false;
  bool echo = false;
  bool token_ids = false;
  std::optional<int> prompt_logprobs;  ///< vLLM's. An echo can need the prompt's scores too.
};

/// Whatever is wrong or unsupported is an ApiError that names the field.
OpenAiCall read_chat_call(Parameters parameters);
OpenAiCall read_completion_call(Parameters parameters);

}  // namespace lockstep
