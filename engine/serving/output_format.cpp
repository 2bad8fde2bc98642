#include "engine/serving/output_format.h"

#include <nlohmann/json.hpp>

namespace lockstep {
namespace {

using FormatKind = OutputFormat::Kind;

OutputFormat any_json_object() { return {FormatKind::JsonSchema, R"({"type": "object"})"}; }

OutputFormat read_schema(Parameters& holder) {
  for (const char* name : {"name", "description"}) holder.text(name);
  holder.flag("strict");  // Every schema is enforced.
  holder.required_object("schema");
  holder.refuse_the_rest();
  return {FormatKind::JsonSchema, holder.source("schema")};
}

/// With `is_nested`, a schema stands in an object of its own.
OutputFormat read_typed_format(Parameters format, bool is_nested) {
  const std::string type = format.one_of("type", {"text", "json_object", "json_schema"});
  if (type == "json_schema" && !is_nested) return read_schema(format);
  OutputFormat result = type == "text" ? OutputFormat() : any_json_object();
  if (type == "json_schema") {
    Parameters holder = format.required_object("json_schema");
    result = read_schema(holder);
  }
  format.refuse_the_rest();
  return result;
}

/// Keeps the one format that a call may have.
struct FormatChoice {
  std::optional<OutputFormat> format;
  std::string field;

  void add(std::string name, OutputFormat given) {
    if (format && format->kind != FormatKind::Text) {
      throw ApiError(HttpStatus::BadRequest, "invalid_value",
                     fmt::format("{} cannot go with {}: an answer has one format.", name, field), name);
    }
    format = std::move(given);
    field = std::move(name);
  }

  /// vLLM's three, whose names start with `prefix`.
  void add_constraints(Parameters& owner, const std::string& prefix) {
    const std::string json = prefix + "json";
    const std::string regex = prefix + "regex";
    const std::string choice = prefix + "choice";
    if (const Json* schema = owner.value(json)) {
      if (!schema->is_object() && !schema->is_string()) throw owner.invalid(json, "a JSON schema");
      add(owner.path_of(json),
          {FormatKind::JsonSchema, schema->is_string() ? owner.required_text(json) : owner.source(json)});
    }
    if (std::optional<std::string> pattern = owner.text(regex))
      add(owner.path_of(regex), {FormatKind::Regex, *pattern});
    if (const Json* choices = owner.value(choice)) {
      if (!choices->is_array() || owner.texts(choice).empty()) throw owner.invalid(choice, "a list of strings");
      add(owner.path_of(choice), {FormatKind::Choice, dump_json(*choices)});
    }
  }
};

}  // namespace

OutputFormat read_flat_format(Parameters& owner, const std::string& name) {
  const std::optional<Parameters> format = owner.object(name);
  return format ? read_typed_format(*format, /*is_nested=*/false) : OutputFormat();
}

std::optional<OutputFormat> read_output_format(Parameters& parameters) {
  FormatChoice choice;
  if (const Json* given = parameters.value("response_format"); given != nullptr && !given->empty()) {
    choice.add("response_format", read_typed_format(parameters.required_object("response_format"), /*is_nested=*/true));
  }
  if (std::optional<Parameters> outputs = parameters.object("structured_outputs")) {
    choice.add_constraints(*outputs, "");
    if (outputs->flag("json_object").value_or(false)) choice.add(outputs->path_of("json_object"), any_json_object());
    outputs->refuse_the_rest();
  }
  choice.add_constraints(parameters, "guided_");
  return choice.format;
}

// A schema goes as a string, which keeps the order of its properties.
Json structured_outputs_json(const OutputFormat& format) {
  if (format.kind == FormatKind::Choice) return {{"choice", Json::parse(format.source)}};
  return {{format.kind == FormatKind::Regex ? "regex" : "json", format.source}};
}

}  // namespace lockstep
