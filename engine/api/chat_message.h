#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

struct ToolCall {
  std::string id;  ///< May be empty.
  std::string name;
  std::string arguments;  ///< A JSON object, as text, so that its keys keep their order.
};

struct ChatMessage {
  std::string role;
  std::string content;
  std::optional<std::string> reasoning;  ///< What an assistant thought before it answered.
  std::vector<ToolCall> tool_calls;
  std::string tool_call_id;  ///< For a tool's result: the call that it answers.
  std::string name;          ///< Of the tool or the participant.
};

enum class ToolChoice : uint8_t { Auto, Required };

/// What a conversation brings besides its messages, and how its answer is to be read.
struct ChatOptions {
  std::string tools;  ///< A JSON list of {"type": "function", "function": {…}}, or empty.
  ToolChoice tool_choice = ToolChoice::Auto;
  std::string required_tool;  ///< With ToolChoice::Required. If it is empty, any will do.
  bool parallel_tool_calls = true;
  std::optional<bool> reasons;            ///< Switches reasoning on or off.
  std::string reasoning_effort;           ///< A level that the template knows, or empty.
  std::string template_kwargs;            ///< A JSON object of further variables for the template, or empty.
  std::string prefill;                    ///< The answer continues this text.
  bool parses_answer = false;             ///< Asks for the answer's parts.
  std::vector<std::string> strict_tools;  ///< The names of those whose arguments must fit their schema.
};

/// A stretch of an answer, as the response parser reads it.
struct AnswerPart {
  enum class Kind : uint8_t { Content, Reasoning, ToolCall };

  Kind kind = Kind::Content;
  std::string text;  ///< For a call, all its arguments as a JSON object.
  std::string tool;  ///< For a call.

  bool operator==(const AnswerPart&) const = default;
};

using AnswerParts = std::vector<AnswerPart>;

/// Text that continues the last part is joined to it.
inline void append(AnswerParts& parts, const AnswerPart& part) {
  if (parts.empty() || parts.back().kind != part.kind || part.kind == AnswerPart::Kind::ToolCall) {
    parts.push_back(part);
  } else {
    parts.back().text += part.text;
  }
}

}  // namespace lockstep
