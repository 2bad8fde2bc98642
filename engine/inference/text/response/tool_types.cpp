#include "engine/inference/text/response/tool_types.h"

#include <optional>

#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/json.h"
#include "engine/base/strings.h"

namespace lockstep::response {
namespace {

void collect_types(const Json& schema, std::set<std::string>& types) {
  bool is_declared = false;
  const auto declare = [&](const std::string& type) {
    types.insert(type == "integer" ? "number" : type);
    is_declared = true;
  };
  for (const Json& type : optional_member(schema, "type")) {  // One name iterates as a list of it.
    if (type.is_string()) declare(type);
  }
  for (const char* key : {"enum", "const"}) {
    for (const Json& value : optional_member(schema, key)) declare(value.type_name());
  }
  for (const char* key : {"anyOf", "oneOf"}) {
    for (const Json& choice : optional_member(schema, key)) {
      collect_types(choice, types);
      is_declared = true;
    }
  }
  if (!is_declared) types.insert("any");
  if (optional_member(schema, "nullable") == true) types.insert("null");
}

/// The JSON of a value of one of these types, other than a string. Some templates write constants as Python does.
std::optional<std::string> spelt_value(std::string_view text, const std::set<std::string>& types) {
  text = trim_blanks(text);
  if (text == "True" || text == "False" || text == "None") {
    text = text == "True" ? "true" : text == "False" ? "false" : "null";
  }
  try {
    const Json value = parse_json(text, "The value");
    const bool fits = !value.is_string() && (types.contains(value.type_name()) || types.contains("any"));
    return fits ? std::optional(std::string(JsonView(text).text())) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

ToolTypes::ToolTypes(std::string_view tools) {
  if (tools.empty()) return;
  for (const Json& tool : parse_json(tools, "The list of tools")) {
    const Json& function = optional_member(tool, "function");
    auto& parameters = tools_[string_member(function, "name").value_or("")];
    for (const auto& property : optional_member(optional_member(function, "parameters"), "properties").items()) {
      collect_types(property.value(), parameters[property.key()]);
    }
  }
}

std::string ToolTypes::cast(const std::string& tool, JsonView arguments, bool strings_were_quoted) const {
  static const Types kUndeclared = {"any"};
  const auto parameters = tools_.find(tool);
  JsonObjectWriter object;
  bool has_changed = false;
  for (const auto& [name, value] : arguments.members()) {
    const bool is_declared = parameters != tools_.end() && parameters->second.contains(name);
    const Types& types = is_declared ? parameters->second.at(name) : kUndeclared;
    const bool stays =
        !value.is_string() || (strings_were_quoted && (types.contains("string") || types.contains("any")));
    const std::optional<std::string> spelt = stays ? std::nullopt : spelt_value(value.string(), types);
    object.add(name, spelt ? *spelt : value.text());
    has_changed = has_changed || spelt;
  }
  return has_changed ? object.text() : std::string(arguments.text());
}

}  // namespace lockstep::response
