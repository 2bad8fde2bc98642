#include "engine/serving/conversation.h"

#include <random>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "engine/os/private_socket.h"

namespace lockstep {
namespace {

constexpr size_t kMaxToolNameBytes = 128;
constexpr size_t kMaxEffortBytes = 32;
constexpr std::string_view kAlphanumerics = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";

/// A required tool's name goes into the prompt as the template's own text, so it must not be able to spell a tag.
bool is_tool_name(std::string_view name) {
  static const std::string kAllowed = std::string(kAlphanumerics) + "_-.:/";
  return !name.empty() && name.size() <= kMaxToolNameBytes && name.find_first_not_of(kAllowed) == std::string::npos;
}

}  // namespace

std::string read_text_parts(Parameters& owner, const std::string& name, std::initializer_list<std::string_view> types) {
  const Json* given = owner.value(name);
  if (given != nullptr && given->is_string()) return given->get<std::string>();
  if (given == nullptr || !given->is_array()) throw owner.invalid(name, "a string or a list of text parts");
  std::string text;
  for (Parameters& part : owner.objects(name, kMaxMessages)) {
    part.one_of("type", types);
    text += part.required_text("text");
  }
  return text;
}

std::string read_arguments(Parameters& call, const std::string& name) {
  const Json* given = call.value(name);
  if (given != nullptr && given->is_object()) return call.source(name);
  const std::string text = call.required_text(name);
  if (text.empty()) return "{}";
  try {
    if (const JsonView arguments = JsonView::checked(text, name); arguments.is_object()) {
      return std::string(arguments.text());
    }
  } catch (const Error&) {
    throw call.invalid(name, "valid JSON");
  }
  throw call.invalid(name, "a JSON object");
}

void read_reasoning_effort(Parameters& owner, const std::string& name, ChatOptions& chat) {
  const std::optional<std::string> effort = owner.text(name);
  if (!effort) return;
  if (effort->empty() || effort->size() > kMaxEffortBytes) throw owner.invalid(name, R"(a level such as "low")");
  chat.reasons = effort != "none";
  if (effort != "none") chat.reasoning_effort = *effort;
}

ChatOptions read_template_options(Parameters& parameters) {
  ChatOptions chat{.parses_answer = true};
  if (std::optional<Parameters> variables = parameters.object("chat_template_kwargs")) {
    for (const char* reserved : {"messages", "tools", "chat_template"}) variables->unsupported(reserved);
    variables->unsupported("add_generation_prompt", {"true"});
    variables->unsupported("continue_final_message", {"false"});
    chat.template_kwargs = parameters.source("chat_template_kwargs");
  }
  return chat;
}

void ToolList::add_whole(Parameters& function, std::string_view tool_json) {
  const std::string name = function.required_text("name");
  if (!is_tool_name(name)) {
    throw function.invalid("name", fmt::format("1 to {} letters, digits and signs of _-.:/", kMaxToolNameBytes));
  }
  if (!names_.insert(name).second) throw function.invalid("name", "a name that no other tool has");
  function.text("description");
  if (function.flag("strict").value_or(false)) strict_.push_back(name);
  tools_.emplace_back(tool_json);
}

void ToolList::add_flat(Parameters& tool, const std::string& schema_name) {
  JsonObjectWriter function;
  function.add("name", to_json_string(tool.required_text("name")));
  function.add("description", to_json_string(tool.text("description").value_or("")));
  function.add("parameters",
               tool.object(schema_name) ? tool.source(schema_name) : R"({"type": "object", "properties": {}})");
  add_whole(tool, JsonObjectWriter().add("type", R"("function")").add("function", function.text()).text());
}

std::optional<Parameters> ToolList::read_choice(Parameters& parameters) {
  const Json* given = parameters.value("tool_choice");
  if (given == nullptr) return std::nullopt;
  if (given->is_object()) return parameters.object("tool_choice");
  const std::string word = parameters.one_of("tool_choice", {"auto", "none", "required"});
  choose(word == "auto" ? Choice::Auto : word == "none" ? Choice::None : Choice::Required);
  return std::nullopt;
}

void ToolList::choose_named(Parameters& choice) {
  required_ = choice.required_text("name");
  if (!names_.contains(required_)) throw choice.invalid("name", "the name of one of the tools");
  choose(Choice::Required);
}

void ToolList::apply(Parameters& parameters, ChatOptions& chat) const {
  if (choice_ == Choice::Required && tools_.empty()) {
    throw parameters.invalid("tool_choice", R"("auto" or "none" when there are no tools)");
  }
  if (choice_ == Choice::None || tools_.empty()) return;
  chat.tools = fmt::format("[{}]", fmt::join(tools_, ","));
  chat.strict_tools = strict_;
  if (choice_ == Choice::Auto) return;
  chat.tool_choice = ToolChoice::Required;
  chat.required_tool = names_.size() == 1 ? *names_.begin() : required_;
}

std::string call_id_of(uint64_t bits) {
  std::string id;
  for (; id.size() < 9; bits /= kAlphanumerics.size()) id += kAlphanumerics[bits % kAlphanumerics.size()];
  return id;
}

std::string fresh_call_id() {
  std::random_device random;
  return call_id_of(uint64_t{random()} << 32 | random());
}

std::string fresh_id(std::string_view prefix) { return std::string(prefix) + random_token().substr(0, 24); }

}  // namespace lockstep
