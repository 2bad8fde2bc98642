#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/api/chat_message.h"
#include "engine/base/json.h"
#include "engine/inference/text/response/content_parsers.h"
#include "engine/inference/text/response/regex.h"
#include "engine/inference/text/response/tool_types.h"

/// How a model frames its reasoning, its content and its tool calls, described as in transformers' `response_template`.
/// A description may come with a downloaded model, so it is not trusted: what is malformed or unsupported throws bad
/// input, as a clause that callers put into a sentence.
namespace lockstep::response {

/// One kind of region in an answer.
struct Field {
  AnswerPart::Kind kind = AnswerPart::Kind::Content;
  std::optional<Regex> open;   ///< The one field without it takes the text outside all others.
  std::optional<Regex> close;  ///< Without it, the region lasts as long as the answer.

  // For text.
  bool strips = true;       ///< Of the white space beside a delimiter.
  std::string join = "\n";  ///< Between two regions.

  // For calls.
  ContentParser parse;
  bool quotes_strings = false;
  bool is_plain_json = false;
  std::string transform;  ///< JSON in which a string such as "{content.name}" stands for a value. May be empty.
  bool transforms_each = false;

  /// The calls in a region, given what its delimiters captured. A region that holds anything else is bad input.
  AnswerParts read_calls(std::string_view body, const Regex::Groups& groups, const ToolTypes& tools,
                         int64_t& steps) const;
};

class ResponseTemplate {
 public:
  explicit ResponseTemplate(const Json& description);

  const std::vector<Field>& fields() const { return fields_; }
  bool has(AnswerPart::Kind kind) const;

  /// What the end of a prompt holds of the answer already, such as "<think>": all after the last start anchor.
  std::string_view begun_answer(std::string_view prompt_end) const;

 private:
  std::optional<Regex> start_anchor_;
  std::vector<Field> fields_;
};

}  // namespace lockstep::response
