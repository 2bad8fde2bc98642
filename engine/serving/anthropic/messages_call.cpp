#include "engine/serving/anthropic/messages_call.h"

#include <utility>

#include <nlohmann/json.hpp>

#include "engine/serving/conversation.h"
#include "engine/serving/output_format.h"

namespace lockstep {
namespace {

/// Templates have no flag for a failure, so it goes into the text.
ChatMessage read_tool_result(Parameters& block) {
  ChatMessage result{.role = "tool", .tool_call_id = block.required_text("tool_use_id")};
  if (block.flag("is_error").value_or(false)) result.content = "Error: ";
  if (block.value("content") != nullptr) result.content += read_text_parts(block, "content");
  return result;
}

/// Each result in a user's turn is a message of its own, and comes before the turn's text.
void read_turn(Parameters& turn, std::vector<ChatMessage>& messages) {
  ChatMessage message{.role = turn.one_of("role", {"user", "assistant", "system"})};
  const Json* content = turn.value("content");
  turn.refuse_the_rest();
  if (content == nullptr || !content->is_array()) {
    message.content = read_text_parts(turn, "content");
    return messages.push_back(std::move(message));
  }
  bool has_results = false;
  for (Parameters& block : turn.objects("content", kMaxMessages)) {
    const std::string type = message.role == "assistant" ? block.one_of("type", {"text", "thinking", "tool_use"})
                                                         : block.one_of("type", {"text", "tool_result"});
    if (type == "text") {
      message.content += block.required_text("text");
    } else if (type == "thinking") {
      if (!message.reasoning) message.reasoning.emplace();
      *message.reasoning += block.required_text("thinking");
    } else if (type == "tool_use") {
      message.tool_calls.push_back(
          {block.required_text("id"), block.required_text("name"), read_arguments(block, "input")});
    } else {
      messages.push_back(read_tool_result(block));
      has_results = true;
    }
  }
  if (!has_results || !message.content.empty()) messages.push_back(std::move(message));
}

void read_anthropic_tools(Parameters& parameters, ChatOptions& chat) {
  ToolList tools;
  for (Parameters& tool : parameters.objects("tools", kMaxTools)) {
    tool.unsupported("type", {R"("custom")"});
    tool.unsupported("defer_loading", {"false"});
    tool.unsupported("input_examples");
    tools.add_flat(tool, "input_schema");
    for (const char* name : {"cache_control", "eager_input_streaming"}) tool.ignore(name);
    tool.refuse_the_rest();
  }
  if (std::optional<Parameters> choice = parameters.object("tool_choice")) {
    const std::string type = choice->one_of("type", {"auto", "any", "tool", "none"});
    if (type == "tool") tools.choose_named(*choice);
    if (type == "any") tools.choose(ToolList::Choice::Required);
    if (type == "none") tools.choose(ToolList::Choice::None);
    chat.parallel_tool_calls = !choice->flag("disable_parallel_tool_use").value_or(false);
    choice->refuse_the_rest();
  }
  tools.apply(parameters, chat);
}

/// High effort leaves the matter to the model.
void read_output_config(Parameters& parameters, GenerationOptions& options) {
  std::optional<Parameters> output = parameters.object("output_config");
  if (!output) return;
  if (output->text("effort") != "high") read_reasoning_effort(*output, "effort", options.chat);
  options.format = read_flat_format(*output, "format");
  output->refuse_the_rest();
}

/// So does adaptive thinking.
void read_thinking(Parameters& parameters, ChatOptions& chat) {
  if (std::optional<Parameters> thinking = parameters.object("thinking")) {
    const std::string type = thinking->one_of("type", {"enabled", "disabled", "adaptive"});
    if (type != "adaptive") chat.reasons = type == "enabled";
    thinking->count("budget_tokens", 1);  // A target, in Anthropic's API too. The limit is max_tokens.
    thinking->ignore("display");
    thinking->refuse_the_rest();
  }
}

Work read_anthropic_prompt(Parameters& parameters, GenerationOptions options) {
  ChatOptions& chat = options.chat = read_template_options(parameters);
  read_anthropic_tools(parameters, chat);
  read_output_config(parameters, options);
  read_thinking(parameters, chat);
  std::vector<ChatMessage> messages;
  if (parameters.value("system") != nullptr) {
    if (std::string text = read_text_parts(parameters, "system"); !text.empty())
      messages.push_back({"system", std::move(text)});
  }
  for (Parameters& turn : parameters.message_list("messages", kMaxMessages)) read_turn(turn, messages);
  if (ChatMessage& last = messages.back(); last.role == "assistant") {
    if (last.reasoning || !last.tool_calls.empty() || chat.tool_choice == ToolChoice::Required) {
      throw ApiError(HttpStatus::BadRequest, "invalid_value",
                     "messages can end with an assistant's turn only if that is plain text, and no call is required.",
                     "messages");
    }
    chat.prefill = std::move(last.content);
    messages.pop_back();
  }
  parameters.unsupported("context_management",
                         {R"({"edits": []})", R"({"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]})"});
  for (const char* name : {"metadata", "service_tier", "speed", "inference_geo", "cache_control"})
    parameters.ignore(name);
  Work work = checked_work({std::move(messages)}, std::move(options));
  read_routing(parameters, work);
  return work;
}

}  // namespace

Work read_messages_call(Parameters parameters) {
  GenerationOptions options = read_common_options(parameters, Dialect::OpenAi, "stop_sequences");
  options.max_new_tokens = parameters.count("max_tokens", 1);
  if (!options.max_new_tokens) throw parameters.invalid("max_tokens", "a whole number");
  Work work = read_anthropic_prompt(parameters, std::move(options));
  parameters.refuse_the_rest();
  return work;
}

Work read_count_tokens_call(Parameters parameters) {
  Work work = read_anthropic_prompt(parameters, {});
  work.kind = RequestKind::Tokenize;
  work.streams = false;
  parameters.ignore("max_tokens");
  parameters.refuse_the_rest();
  return work;
}

}  // namespace lockstep
