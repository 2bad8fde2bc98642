#include "engine/serving/openai/chat_prompt.h"

#include <nlohmann/json.hpp>

#include "engine/os/files.h"
#include "engine/serving/chat/saved_chat.h"
#include "engine/serving/conversation.h"

namespace lockstep {
namespace {

ToolCall read_tool_call(Parameters& call) {
  call.unsupported("type", {R"("function")"});
  Parameters function = call.required_object("function");
  return {call.text("id").value_or(""), function.required_text("name"), read_arguments(function, "arguments")};
}

ChatMessage read_any_message(Parameters& given) {
  ChatMessage message{.role = given.required_text("role"),
                      .tool_call_id = given.text("tool_call_id").value_or(""),
                      .name = given.text("name").value_or("")};
  const bool is_answer = message.role == "assistant";
  if (!is_answer || given.value("content") != nullptr) message.content = read_text_parts(given, "content");
  if (!is_answer) return message;
  for (const char* name : {"reasoning", "reasoning_content"}) {
    if (std::optional<std::string> reasoning = given.text(name)) message.reasoning = std::move(reasoning);
  }
  for (Parameters& call : given.objects("tool_calls", kMaxTools)) message.tool_calls.push_back(read_tool_call(call));
  return message;
}

ChatMessage read_api_message(Parameters& given) {
  given.one_of("role", {"system", "developer", "user", "assistant", "tool"});
  ChatMessage message = read_any_message(given);
  if (message.role == "developer") message.role = "system";
  if (message.role == "tool") given.required_text("tool_call_id");
  if (message.role != "assistant") given.unsupported("tool_calls");
  for (const char* name : {"annotations", "refusal"}) given.unsupported(name, {R"("")"});
  for (const char* name : {"cache_control", "provider_specific_fields"}) given.ignore(name);
  given.refuse_the_rest();
  return message;
}

ChatOptions read_chat_options(Parameters& parameters) {
  ChatOptions chat = read_template_options(parameters);
  read_reasoning_effort(parameters, "reasoning_effort", chat);
  chat.parallel_tool_calls = parameters.flag("parallel_tool_calls").value_or(true);
  ToolList tools;
  for (Parameters& tool : parameters.objects("tools", kMaxTools)) {
    tool.one_of("type", {"function"});
    Parameters function = tool.required_object("function");
    function.object("parameters");
    tools.add_whole(function, tool.source());
  }
  if (std::optional<Parameters> choice = tools.read_choice(parameters)) {
    choice->one_of("type", {"function"});
    Parameters function = choice->required_object("function");
    tools.choose_named(function);
  }
  tools.apply(parameters, chat);
  parameters.unsupported("add_generation_prompt", {"true"});
  parameters.unsupported("continue_final_message", {"false"});
  return chat;
}

}  // namespace

ChatPrompt read_chat_prompt(Parameters& parameters) {
  ChatPrompt prompt{.options = read_chat_options(parameters)};
  for (Parameters& message : parameters.message_list("messages", kMaxMessages)) {
    prompt.messages.push_back(read_api_message(message));
  }
  return prompt;
}

ChatPrompt load_chat_prompt(const std::filesystem::path& file) {
  std::string text = read_file(file, kMaxChatFileBytes);
  Json document = parse_json(text, file.string());
  if (document.is_array()) {
    text = JsonObjectWriter().add("messages", JsonView(text).text()).text();
    document = Json{{"messages", std::move(document)}};
  }
  if (const Json& format = optional_member(document, "format"); !format.is_null()) check_chat_format(format, file);
  try {
    Parameters parameters(document, JsonView(text));
    ChatPrompt prompt{.options = read_chat_options(parameters)};
    for (Parameters& message : parameters.message_list("messages", Parameters::kMany)) {
      if (message.value("content") == nullptr && message.text("role") != "assistant") {
        throw bad_input(R"(Message {} of {} needs a "content".)", prompt.messages.size() + 1, file.string());
      }
      prompt.messages.push_back(read_any_message(message));
    }
    return prompt;
  } catch (const ApiError& error) {
    throw bad_input("In {}: {}", file.string(), error.what());
  }
}

}  // namespace lockstep
