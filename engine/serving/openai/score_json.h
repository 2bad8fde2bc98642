#pragma once

#include <string>

#include "engine/base/json.h"
#include "engine/serving/update.h"

/// One position's scores, in the shapes that OpenAI's and vLLM's replies have.
namespace lockstep {

/// Part of a character is spelt as OpenAI does, "bytes:\xe2\x80", so that different tokens stay different.
std::string spelling_of(const TokenSpelling& token);

/// An item of a chat's logprobs.content.
Json chat_scores_json(const Scores& scores);

/// An item of a completion's logprobs.top_logprobs: the `count` most likely tokens, and the chosen one. Of tokens that
/// spell the same, the most likely stands.
Json completion_scores_json(const Scores& scores, int count);

/// An item of prompt_logprobs: the same by token id. A token has a rank only if it is among the most likely.
Json prompt_scores_json(const Scores& scores, int count);

}  // namespace lockstep
