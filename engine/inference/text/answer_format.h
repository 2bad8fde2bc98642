#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "engine/inference/text/chat_template.h"
#include "engine/inference/text/response/builtin_formats.h"
#include "engine/inference/text/response/response_parser.h"

namespace lockstep {

/// What a chat model can do besides plain answers, how a prompt makes it begin one, and how one is read. It is
/// immutable, so threads may share it.
class AnswerFormat {
 public:
  /// Uses the `response_template` in the folder's tokenizer_config.json. If there is none that Lockstep can follow, it
  /// uses the built-in one that fits the chat template.
  AnswerFormat(const std::filesystem::path& folder, const ChatTemplate& chat_template);

  /// Throws UnsupportedOption for what the model would ignore.
  void check(std::span<const ChatMessage> messages, const ChatOptions& options) const;

  /// Whether the prompt is to end inside a call or the content, which leaves no place for reasoning.
  static bool begins_answer(const ChatOptions& options) {
    return options.tool_choice == ToolChoice::Required || !options.prefill.empty();
  }

  /// Ends a rendered conversation with that beginning.
  void begin_answer(MarkedText& prompt, const ChatOptions& options) const;

  /// Nothing if all of an answer is content. `prompt_end` has the prompt's last tokens, with the special ones.
  std::optional<response::ParserSetup> parser_setup(std::string_view prompt_end, const ChatOptions& options) const;

  /// For a grammar. Throws UnsupportedOption if the answer may have a part whose syntax is not known.
  AnswerSyntax syntax(std::string_view prompt_end, const ChatOptions& options) const;

 private:
  bool has(AnswerPart::Kind kind) const { return description_ && description_->has(kind); }
  bool leaves_reasoning_open(std::string_view prompt_end) const;
  void check_tools(std::span<const ChatMessage> messages, const ChatOptions& options) const;
  void check_reasoning(const ChatOptions& options) const;
  std::string call_opening(const ChatOptions& options) const;

  std::optional<response::ResponseTemplate> description_;
  response::Openings openings_;
  std::optional<ReasoningSyntax> reasoning_syntax_;
  std::optional<CallSyntax> call_syntax_;
  std::string unknown_calls_cause_ = "Lockstep does not know how this model writes a call.";
  bool shows_tools_;
  bool has_reasoning_switch_;
};

}  // namespace lockstep
