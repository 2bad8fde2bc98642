#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "engine/base/json.h"
#include "engine/inference/text/response/answer_syntax.h"

namespace lockstep::response {

/// Text that a prompt can end with, to steer its answer. Each is empty if it is not needed or not known.
struct Openings {
  std::string_view reasoning_end;  ///< Closes reasoning that the template has opened.
  std::string_view content;
  std::string_view any_call;    ///< Ends before the name, where a token would end too.
  std::string_view named_call;  ///< "{name}" stands for the tool.
};

struct BuiltinFormat {
  Json description;  ///< A `response_template`. It is null for a model that neither reasons nor calls tools.
  Openings openings;
  std::optional<ReasoningSyntax> reasoning;
  std::optional<CallSyntax> calls;
};

/// The format of a model's answers, told by the markers that its chat template writes. Its `model_type` would not do:
/// Qwen3 and Qwen3-Coder share one, and fine-tunes bring formats of their own.
BuiltinFormat builtin_format_for(std::string_view chat_template);

}  // namespace lockstep::response
