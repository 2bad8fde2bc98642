#include "engine/serving/responses/responses_call.h"

#include <utility>

#include <nlohmann/json.hpp>

#include "engine/serving/conversation.h"
#include "engine/serving/output_format.h"

namespace lockstep {
namespace {

void add_paragraph(std::string& text, std::string_view more) {
  if (!text.empty() && !more.empty()) text += "\n\n";
  text += more;
}

/// Turns a list of items into the messages that templates know.
class ItemReader {
 public:
  /// Many templates take only one system message, and only as the first.
  void add_text(const std::string& role, std::string text) {
    const bool continues_instructions = role == "system" && messages_.size() == 1 && messages_[0].role == role;
    if (role == "assistant") return add_paragraph(answer().content, text);
    if (continues_instructions) return add_paragraph(messages_[0].content, text);
    messages_.push_back({role, std::move(text)});
  }

  void add(Parameters& item) {
    const std::string type =
        item.value("type") == nullptr
            ? "message"
            : item.one_of("type", {"message", "reasoning", "function_call", "function_call_output"});
    if (type == "message") {
      const std::string role = item.one_of("role", {"system", "developer", "user", "assistant"});
      add_text(role == "developer" ? "system" : role, read_text_parts(item, "content", {"input_text", "output_text"}));
    } else if (type == "reasoning") {
      add_reasoning(item);
    } else if (type == "function_call") {
      item.unsupported("namespace");
      answer().tool_calls.push_back(
          {item.required_text("call_id"), item.required_text("name"), read_arguments(item, "arguments")});
    } else {
      messages_.push_back({.role = "tool",
                           .content = read_text_parts(item, "output", {"input_text"}),
                           .tool_call_id = item.required_text("call_id")});
    }
  }

  std::vector<ChatMessage> take() { return std::move(messages_); }

 private:
  /// The items of one answer make one message.
  ChatMessage& answer() {
    if (messages_.empty() || messages_.back().role != "assistant") messages_.push_back({"assistant"});
    return messages_.back();
  }

  void add_reasoning(Parameters& item) {
    item.unsupported("encrypted_content", {R"("")"});
    std::string text = item.value("content") != nullptr ? read_text_parts(item, "content", {"reasoning_text"}) : "";
    if (text.empty() && item.value("summary") != nullptr) text = read_text_parts(item, "summary", {"summary_text"});
    if (text.empty()) return;
    std::optional<std::string>& reasoning = answer().reasoning;
    add_paragraph(reasoning ? *reasoning : reasoning.emplace(), text);
  }

  std::vector<ChatMessage> messages_;
};

std::vector<ChatMessage> read_items(Parameters& parameters) {
  ItemReader reader;
  if (std::string text = parameters.text("instructions").value_or(""); !text.empty())
    reader.add_text("system", std::move(text));
  if (const Json* input = parameters.value("input"); input != nullptr && input->is_string()) {
    reader.add_text("user", input->get<std::string>());
  } else {
    for (Parameters& item : parameters.message_list("input", kMaxMessages)) reader.add(item);
  }
  return reader.take();
}

ChatOptions read_response_options(Parameters& parameters) {
  ChatOptions chat = read_template_options(parameters);
  if (std::optional<Parameters> reasoning = parameters.object("reasoning")) {
    read_reasoning_effort(*reasoning, "effort", chat);
    for (const char* name : {"summary", "generate_summary"}) reasoning->ignore(name);
    reasoning->unsupported("context", {R"("auto")"});
    reasoning->refuse_the_rest();
  }
  chat.parallel_tool_calls = parameters.flag("parallel_tool_calls").value_or(true);
  ToolList tools;
  for (Parameters& tool : parameters.objects("tools", kMaxTools)) {
    tool.one_of("type", {"function"});
    tool.unsupported("defer_loading", {"false"});
    tools.add_flat(tool, "parameters");
    tool.refuse_the_rest();
  }
  if (std::optional<Parameters> choice = tools.read_choice(parameters)) {
    choice->one_of("type", {"function"});
    tools.choose_named(*choice);
    choice->refuse_the_rest();
  }
  tools.apply(parameters, chat);
  return chat;
}

void refuse_missing_features(Parameters& parameters) {
  for (const char* name : {"previous_response_id", "conversation"}) {
    if (parameters.value(name) == nullptr) continue;
    throw ApiError(HttpStatus::BadRequest, "unsupported_parameter",
                   fmt::format("{} is not supported: the server stores nothing. Send all items as input.", name), name);
  }
  parameters.unsupported("background", {"false"});
  parameters.unsupported("truncation", {R"("disabled")"});
  parameters.unsupported("top_logprobs", {"0"});
  parameters.unsupported("include", {R"(["reasoning.encrypted_content"])"});  // Reasoning comes in plain text.
}

}  // namespace

ResponsesCall read_responses_call(Parameters parameters) {
  refuse_missing_features(parameters);
  GenerationOptions options = read_common_options(parameters, Dialect::OpenAi);
  options.max_new_tokens = parameters.count("max_output_tokens", 1);
  options.chat = read_response_options(parameters);
  if (std::optional<Parameters> text = parameters.object("text")) {
    options.format = read_flat_format(*text, "format");
    text->unsupported("verbosity", {R"("medium")"});
    text->refuse_the_rest();
  }
  const bool shows_tools = !options.chat.tools.empty();
  ResponsesCall call{.work = checked_work({read_items(parameters)}, std::move(options)),
                     .tools = shows_tools ? dump_json(*parameters.value("tools")) : "[]",
                     .tool_choice = parameters.value("tool_choice") != nullptr
                                        ? dump_json(*parameters.value("tool_choice"))
                                        : R"("auto")"};
  read_routing(parameters, call.work);
  ignore_openai_bookkeeping(parameters);
  for (const char* name : {"stream_options", "client_metadata"}) parameters.ignore(name);
  parameters.refuse_the_rest();
  return call;
}

}  // namespace lockstep
