#include "engine/inference/text/response/tool_types.h"

#include <optional>

#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/json.h"
#include "engine/base/strings.h"

namespace lockstep::response {
namespace {

/// Finds the types that the parameters of one tool can have.
class TypeFinder {
 public:
  using Types = std::set<std::string>;

  explicit TypeFinder(const Json& parameters) : parameters_(parameters) {}

  Types types_of(const Json& schema, int hops = 0) {
    if (const auto reference = string_member(schema, "$ref")) return types_of_target(*reference, hops);
    Types types;
    for (const Json& type : optional_member(schema, "type")) {  // One name iterates as a list of it.
      if (type.is_string()) types.insert(type == "integer" ? "number" : type.get<std::string>());
    }
    for (const Json& value : optional_member(schema, "enum")) types.insert(value.type_name());
    if (schema.contains("const")) types.insert(schema["const"].type_name());
    for (const char* key : {"anyOf", "oneOf", "allOf"}) {
      for (const Json& choice : optional_member(schema, key)) types.merge(types_of(choice, hops));
    }
    if (types.empty()) types.insert("any");
    if (optional_member(schema, "nullable") == true) types.insert("null");
    return types;
  }

 private:
  Types types_of_target(const std::string& reference, int hops) try {
    constexpr int kMaxHops = 16;
    const auto [known, is_new] = targets_.try_emplace(reference, Types{"any"});
    if (is_new && hops < kMaxHops && reference.starts_with('#')) {
      known->second = types_of(parameters_.at(Json::json_pointer(percent_decoded(reference.substr(1)))), hops + 1);
    }
    return known->second;
  } catch (const Json::exception&) {
    return {"any"};
  }

  const Json& parameters_;
  std::map<std::string, Types> targets_;
};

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
    const Json& schema = optional_member(function, "parameters");
    TypeFinder finder(schema);
    for (const auto& property : optional_member(schema, "properties").items()) {
      parameters[property.key()] = finder.types_of(property.value());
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
