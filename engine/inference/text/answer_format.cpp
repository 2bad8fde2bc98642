#include "engine/inference/text/answer_format.h"

#include <algorithm>

#include "engine/api/request.h"
#include "engine/base/excerpt.h"
#include "engine/base/strings.h"
#include "engine/inference/text/tokenizer_settings.h"

namespace lockstep {
namespace {

/// More than any template writes to begin an answer.
constexpr size_t kPromptEndBytes = 256;

std::string_view end_of(std::string_view prompt) {
  return prompt.substr(character_start(prompt, prompt.size() - std::min(prompt.size(), kPromptEndBytes)));
}

bool asks_for_reasoning(const ChatOptions& options) {
  if (options.reasons == true) return true;
  if (options.template_kwargs.empty()) return false;
  const Json variables = parse_json(options.template_kwargs, "chat_template_kwargs");
  return optional_member(variables, "enable_thinking") == true || optional_member(variables, "thinking") == true;
}

}  // namespace

AnswerFormat::AnswerFormat(const std::filesystem::path& folder, const ChatTemplate& chat_template)
    : shows_tools_(chat_template.shows_tools()), has_reasoning_switch_(chat_template.has_reasoning_switch()) {
  const response::BuiltinFormat builtin = response::builtin_format_for(chat_template.source());
  openings_ = builtin.openings;
  reasoning_syntax_ = builtin.reasoning;
  call_syntax_ = builtin.calls;
  const Json settings = read_tokenizer_config(folder);
  try {
    if (const Json& own = optional_member(settings, "response_template"); !own.is_null()) description_.emplace(own);
  } catch (const Error& error) {
    unknown_calls_cause_ = fmt::format("Lockstep cannot follow the model's response_template: {}.", error.what());
  }
  if (!description_ && !builtin.description.is_null()) description_.emplace(builtin.description);
}

void AnswerFormat::check(std::span<const ChatMessage> messages, const ChatOptions& options) const {
  check_tools(messages, options);
  check_reasoning(options);
}

void AnswerFormat::check_tools(std::span<const ChatMessage> messages, const ChatOptions& options) const {
  constexpr std::string_view kNoPlace = "the model's chat template has no place for tools.";
  const auto has_calls = [](const ChatMessage& message) { return !message.tool_calls.empty(); };
  if (!options.tools.empty() && !shows_tools_) throw UnsupportedOption("tools", kNoPlace);
  if (!options.tools.empty() && !has(AnswerPart::Kind::ToolCall))
    throw UnsupportedOption("tools", unknown_calls_cause_);
  if (!shows_tools_ && !has(AnswerPart::Kind::ToolCall) && std::ranges::any_of(messages, has_calls))
    throw UnsupportedOption("tool_calls", kNoPlace);
}

void AnswerFormat::check_reasoning(const ChatOptions& options) const {
  const bool can_reason = has(AnswerPart::Kind::Reasoning);
  if (options.reasons == true && !can_reason) {
    throw UnsupportedOption("reasoning_effort", "this model does not reason. Leave the setting out.");
  }
  if (options.reasons == false && can_reason && !has_reasoning_switch_ && !begins_answer(options)) {
    throw UnsupportedOption("reasoning_effort", "the model's chat template cannot switch reasoning off.");
  }
  if (can_reason && begins_answer(options) && asks_for_reasoning(options)) {
    throw UnsupportedOption(options.prefill.empty() ? "tool_choice" : "messages",
                            "a required call or a begun answer leaves no place for reasoning. Ask for one of the two.");
  }
}

std::string AnswerFormat::call_opening(const ChatOptions& options) const {
  const std::string_view opening = options.required_tool.empty() ? openings_.any_call : openings_.named_call;
  if (opening.empty()) {
    throw UnsupportedOption("tool_choice", "Lockstep cannot make this model begin such a call. Use \"auto\".");
  }
  return replace_all(opening, "{name}", options.required_tool);
}

bool AnswerFormat::leaves_reasoning_open(std::string_view prompt_end) const {
  if (!description_) return false;
  const response::ParserSetup setup{&*description_, std::string(description_->begun_answer(prompt_end))};
  return response::ResponseParser(setup).is_reasoning();
}

void AnswerFormat::begin_answer(MarkedText& prompt, const ChatOptions& options) const {
  if (!begins_answer(options)) return;
  if (leaves_reasoning_open(end_of(prompt.bytes()))) {
    if (openings_.reasoning_end.empty()) {
      throw UnsupportedOption(options.prefill.empty() ? "tool_choice" : "messages", "this model must reason first.");
    }
    prompt.append(openings_.reasoning_end, /*marked=*/false);
  }
  if (options.tool_choice == ToolChoice::Required) return prompt.append(call_opening(options), /*marked=*/false);
  prompt.append(openings_.content, /*marked=*/false);
  prompt.append(options.prefill, /*marked=*/true);
}

std::optional<response::ParserSetup> AnswerFormat::parser_setup(std::string_view prompt_end,
                                                                const ChatOptions& options) const {
  if (!description_ || (!has(AnswerPart::Kind::Reasoning) && options.tools.empty())) return std::nullopt;
  const bool must_call = options.tool_choice == ToolChoice::Required;
  return response::ParserSetup{
      .description = &*description_,
      .begun_answer = must_call ? call_opening(options) : std::string(description_->begun_answer(prompt_end)),
      .tools = response::ToolTypes(options.tools),
      .parallel_calls = options.parallel_tool_calls};
}

AnswerSyntax AnswerFormat::syntax(std::string_view prompt_end, const ChatOptions& options) const {
  AnswerSyntax syntax{.content_opening = openings_.content};
  if (!options.tools.empty()) {
    if (!call_syntax_) throw UnsupportedOption("tools", "Lockstep cannot hold this model's calls to a schema.");
    syntax.calls = call_syntax_;
  }
  if (options.tool_choice == ToolChoice::Required) {
    syntax.begun = call_opening(options);
  } else if (!options.prefill.empty()) {
    syntax.begun = std::string(openings_.content) + options.prefill;
  } else if (leaves_reasoning_open(prompt_end)) {
    if (!reasoning_syntax_)
      throw UnsupportedOption("response_format", "Lockstep does not know how this model ends its reasoning.");
    syntax.reasoning = reasoning_syntax_;
    syntax.begun = reasoning_syntax_->opening;
  } else if (options.parses_answer && options.reasons != false && has(AnswerPart::Kind::Reasoning)) {
    syntax.reasoning = reasoning_syntax_;
  }
  return syntax;
}

}  // namespace lockstep
