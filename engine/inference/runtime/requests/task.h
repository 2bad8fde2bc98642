#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/api/request.h"
#include "engine/inference/grammar/grammar.h"
#include "engine/inference/runtime/requests/generation_config.h"
#include "engine/inference/text/response/response_parser.h"
#include "engine/inference/text/stop_strings.h"

namespace lockstep {

/// A request with its prompt encoded, every default filled in and every limit checked. Its sequences share it.
struct Task {
  RequestId id = 0;
  CallerId caller = 0;
  bool paced = true;
  uint64_t cache_salt = 0;
  std::vector<TokenId> prompt;
  bool is_chat = false;
  std::vector<BegunSequence> sequences;  ///< Those to run, each with its answer so far.
  int max_length = 0;                    ///< Both count the prompt.
  int min_length = 0;
  Sampling sampling;
  LogitEdits edits;  ///< For the first token, apart from `rules`.
  const TokenRules* rules = nullptr;
  uint64_t seed = 0;
  StopStrings stops;
  std::vector<TokenId> eos_tokens;
  std::optional<int> top_logprobs;
  bool continues_text = false;  ///< A leading space of the first token belongs to the answer.
  std::optional<response::ParserSetup> parser;
  std::shared_ptr<const Grammar> grammar;  ///< Null if the answer is free.
  std::optional<int> prompt_logprobs;

  /// Set if the request runs no model, and ends at once with its prompt and this text.
  std::optional<std::string> immediate_text;

  bool wants_answer() const { return max_length > std::ssize(prompt); }
};

}  // namespace lockstep
