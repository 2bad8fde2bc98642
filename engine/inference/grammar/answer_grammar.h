#pragma once

#include <string>

#include "engine/api/request.h"
#include "engine/inference/text/response/answer_syntax.h"

namespace lockstep {

/// A whole answer's grammar, with its reasoning and its calls, before it is compiled.
struct GrammarSource {
  std::string structure;   ///< One of xgrammar's structural tags, which is JSON.
  std::string delimiters;  ///< The answer may hold only those special tokens that this text does.
  std::string begun;       ///< What the prompt holds of the answer.
  std::string option;      ///< What a refusal names.
};

/// Throws UnsupportedOption for a schema that cannot be enforced.
GrammarSource answer_grammar(const GenerationOptions& options, const AnswerSyntax& syntax);

}  // namespace lockstep
