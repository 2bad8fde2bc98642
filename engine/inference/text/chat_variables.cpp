#include "engine/inference/text/chat_variables.h"

#include <utility>

#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/json.h"
#include "engine/base/json_view.h"

namespace lockstep {
namespace {

using jinja::Value;

Value marked(std::string text) { return Value(MarkedText(std::move(text), /*marked=*/true)); }

Value scalar_value(const Json& json) {
  if (json.is_null()) return {};
  if (json.is_boolean()) return Value(json.get<bool>());
  const bool is_integer =
      json.is_number_unsigned() ? std::in_range<int64_t>(json.get<uint64_t>()) : json.is_number_integer();
  return is_integer ? Value(json.get<int64_t>()) : Value(json.get<double>());
}

Value json_value(JsonView json) {
  if (json.is_string()) return marked(json.string());
  if (json.is_array()) {
    jinja::List items;
    for (const JsonView item : json.elements()) jinja::append(items, json_value(item));
    return Value(std::move(items));
  }
  if (!json.is_object()) return scalar_value(Json::parse(json.text()));
  jinja::Dict entries;
  for (const auto& [name, value] : json.members()) entries.emplace_back(marked(name), json_value(value));
  return Value(std::move(entries));
}

Value call_value(const ToolCall& call, ArgumentForm form) {
  const Value arguments = form == ArgumentForm::String
                              ? marked(call.arguments)
                              : json_value(JsonView::checked(call.arguments, "a call's list of arguments"));
  jinja::Dict entries;
  if (!call.id.empty()) entries.emplace_back(Value("id"), marked(call.id));
  entries.emplace_back(Value("type"), Value("function"));
  entries.emplace_back(Value("function"),
                       Value(jinja::Dict{{Value("name"), marked(call.name)}, {Value("arguments"), arguments}}));
  return Value(std::move(entries));
}

/// Templates ask whether a key is there, so it has only those that are set.
Value message_value(const ChatMessage& message, const std::set<std::string>& known_roles, ArgumentForm form) {
  jinja::Dict entries{{Value("role"), Value(MarkedText(message.role, !known_roles.contains(message.role)))},
                      {Value("content"), marked(message.content)}};
  for (const char* key : {"reasoning_content", "thinking"}) {  // The second is gpt-oss's.
    if (message.reasoning) entries.emplace_back(Value(key), marked(*message.reasoning));
  }
  if (!message.tool_call_id.empty()) entries.emplace_back(Value("tool_call_id"), marked(message.tool_call_id));
  if (!message.name.empty()) entries.emplace_back(Value("name"), marked(message.name));
  jinja::List calls;
  for (const ToolCall& call : message.tool_calls) calls.push_back(call_value(call, form));
  if (!calls.empty()) entries.emplace_back(Value("tool_calls"), Value(std::move(calls)));
  return Value(std::move(entries));
}

}  // namespace

jinja::Variables chat_variables(std::span<const ChatMessage> messages, const ChatOptions& options,
                                const std::set<std::string>& known_roles, ArgumentForm form) {
  jinja::Variables variables{{"documents", Value()}};
  // Templates know each of these two settings by one of two names.
  if (options.reasons) variables["enable_thinking"] = variables["thinking"] = Value(*options.reasons);
  if (!options.reasoning_effort.empty()) {
    variables["reasoning_effort"] = variables["reasoning_strength"] = marked(options.reasoning_effort);
  }
  if (!options.template_kwargs.empty()) {
    for (const auto& [name, value] : JsonView::checked(options.template_kwargs, "chat_template_kwargs").members()) {
      variables[name] = json_value(value);
    }
  }
  jinja::List list;
  for (const ChatMessage& message : messages) list.push_back(message_value(message, known_roles, form));
  variables["messages"] = Value(std::move(list));
  variables["tools"] = options.tools.empty() ? Value() : json_value(JsonView::checked(options.tools, "tools"));
  variables["add_generation_prompt"] = Value(true);
  return variables;
}

}  // namespace lockstep
