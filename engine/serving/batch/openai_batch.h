#pragma once

#include <string>
#include <vector>

#include "engine/serving/batch/batch_options.h"
#include "engine/serving/openai/openai_call.h"
#include "engine/serving/update.h"

/// The lines of OpenAI's batch files: {"custom_id", "method", "url", "body"} in, and a "response" out.
namespace lockstep {

bool is_openai_request(const BatchOptions& options, const std::vector<JsonField>& fields);

/// The call of one prompt that the HTTP API would make of it, with the batch's options for what its body leaves open.
/// Whatever is wrong or unsupported is bad input.
OpenAiCall read_openai_request(const BatchOptions& options, const std::vector<JsonField>& fields);

/// Of the body, however its keys are ordered.
std::string openai_request_digest(const std::vector<JsonField>& fields);

/// {"status_code", "request_id", "body"}, where the body is the HTTP API's. So that equal runs give equal files, its
/// ids end in `digest` and its time is 0.
std::string openai_response(OpenAiCall call, const std::vector<SequenceFinished>& sequences, const std::string& model,
                            const std::string& digest);

/// The whole reply to a call with one prompt. `scores` has the updates that come before the ends of its choices.
Json openai_body(OpenAiCall call, std::vector<Update> scores, const std::vector<SequenceFinished>& sequences,
                 const std::string& model);

}  // namespace lockstep
