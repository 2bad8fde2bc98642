#pragma once

#include <optional>
#include <string>
#include <string_view>

/// One way to write each part of an answer, which a grammar can hold a model to. The parser takes more.
namespace lockstep {

struct ReasoningSyntax {
  std::string_view opening;
  std::string_view closing;
  std::string_view next_message;  ///< Where reasoning is a message of its own: what starts the one after it.
};

/// How a call's arguments are written. These are xgrammar's styles.
enum class ArgumentStyle : uint8_t { JsonObject, QwenXml, MiniMaxXml, GlmXml, Gemma };

/// A call is its head, its arguments and its tail. Calls stand between `opening` and `closing`.
struct CallSyntax {
  std::string_view opening;
  std::string_view head;  ///< "{name}" stands for the tool.
  std::string_view tail;
  std::string_view closing;
  std::optional<std::string_view> separator;  ///< Without one, each call has an opening of its own.
  ArgumentStyle style = ArgumentStyle::JsonObject;
  std::string_view other_opening;  ///< The parser takes this for a call too, so text must not hold it.
  std::string_view other_head;     ///< Where models and their template differ, what the models write.
  bool stands_alone = false;       ///< An answer is either text or one call.
};

/// What one prompt leaves to its answer.
struct AnswerSyntax {
  std::optional<ReasoningSyntax> reasoning;
  std::string_view content_opening;
  std::optional<CallSyntax> calls;
  std::string begun;  ///< What the prompt holds of the answer already.
};

}  // namespace lockstep
