#pragma once

#include "engine/serving/parameters.h"

namespace lockstep {

/// Read the bodies of Anthropic's /v1/messages and /v1/messages/count_tokens. Whatever is wrong or unsupported is an
/// ApiError that names the field.
Work read_messages_call(Parameters parameters);
Work read_count_tokens_call(Parameters parameters);

}  // namespace lockstep
