#include "engine/inference/text/response/response_template.h"

#include <algorithm>
#include <map>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/base/strings.h"
#include "engine/base/unicode/utf8.h"

namespace lockstep::response {
namespace {

using Kind = AnswerPart::Kind;

constexpr size_t kMaxTransformBytes = 512;  // Each placeholder copies a value.
constexpr size_t kMaxJoinBytes = 16;
constexpr int64_t kAnchorSteps = 1 << 20;

/// The JSON texts that a transform's placeholders may name.
using Scope = std::map<std::string, std::string, std::less<>>;

std::optional<Regex> read_delimiter(const Json& description, const std::string& key) {
  if (const auto pattern = string_member(description, (key + "_pattern").c_str())) return Regex(*pattern);
  std::vector<std::string> literals;
  for (const Json& literal : optional_member(description, key.c_str())) {  // One string iterates as a list of it.
    if (!literal.is_string()) throw bad_input("'{}' must be a string or a list of strings", key);
    literals.push_back(literal);
  }
  return literals.empty() ? std::nullopt : std::optional(Regex::any_of(literals));
}

Kind kind_of_field(const std::string& name) {
  if (name == "content") return Kind::Content;
  if (name == "tool_calls") return Kind::ToolCall;
  if (name == "reasoning_content" || name == "reasoning" || name == "thinking") return Kind::Reasoning;
  throw bad_input("the field '{}' is not supported", excerpt(name));
}

Field read_field(const std::string& name, const Json& description) {
  check_keys(description, {"open", "open_pattern", "close", "close_pattern", "content", "content_args", "repeats",
                           "join", "optional", "transform", "transform_each"});
  const std::string parser = string_member(description, "content").value_or("text");
  const Json& arguments = optional_member(description, "content_args");
  const Json& transform = optional_member(description, "transform");
  Field field{.kind = kind_of_field(name),
              .open = read_delimiter(description, "open"),
              .close = read_delimiter(description, "close"),
              .strips = optional_member(arguments, "strip") != false,
              .join = string_member(description, "join").value_or("\n"),
              .parse = make_content_parser(parser, arguments),
              .quotes_strings = parser == "json",
              .is_plain_json = parser == "json" && !arguments.contains("string_delims"),
              .transform = transform.is_null() ? "" : dump_json(transform),
              .transforms_each = optional_member(description, "transform_each") == true};
  if (field.transform.size() > kMaxTransformBytes || field.join.size() > kMaxJoinBytes) {
    throw bad_input("the transform or the join of '{}' is too long", name);
  }
  if (field.kind == Kind::ToolCall && !field.open) throw bad_input("'tool_calls' needs an opening delimiter");
  if (field.kind != Kind::ToolCall && (parser != "text" || !transform.is_null())) {
    throw bad_input("'{}' must be plain text", name);
  }
  return field;
}

/// `path` is like "content.name".
std::string look_up(std::string_view path, const Scope& scope) {
  const std::vector<std::string_view> keys = split_at(path, '.');
  const auto root = scope.find(keys.front());
  std::optional<JsonView> value = root == scope.end() ? std::nullopt : std::optional(JsonView(root->second));
  for (size_t at = 1; value && at < keys.size(); ++at) value = value->member(keys[at]);
  if (!value) throw bad_input("the call lacks '{}'", excerpt(path));
  return std::string(value->text());
}

std::string fill_in(JsonView transform, const Scope& scope) {
  if (transform.is_object()) {
    JsonObjectWriter object;
    for (const auto& [name, value] : transform.members()) object.add(name, fill_in(value, scope));
    return object.text();
  }
  if (transform.is_array()) {
    std::vector<std::string> values;
    for (const JsonView value : transform.elements()) values.push_back(fill_in(value, scope));
    return fmt::format("[{}]", fmt::join(values, ", "));
  }
  const std::string_view text = transform.text();
  const bool is_placeholder = text.starts_with("\"{") && text.ends_with("}\"");
  return is_placeholder ? look_up(text.substr(2, text.size() - 4), scope) : std::string(text);
}

/// The JSON texts that the field makes of a region's content.
std::vector<std::string> transformed(const Field& field, const std::string& content, const Regex::Groups& groups) {
  if (field.transform.empty()) return {content};
  Scope captured;
  for (const auto& [name, text] : groups) captured[name] = to_json_string(text);
  if (!field.transforms_each) {
    captured["content"] = content;
    return {fill_in(JsonView(field.transform), captured)};
  }
  std::vector<std::string> values;
  for (const JsonView item : JsonView(content).elements()) {
    Scope scope = captured;
    for (const auto& [name, value] : item.members()) scope[name] = value.text();
    values.push_back(fill_in(JsonView(field.transform), scope));
  }
  return values;
}

AnswerPart read_call(JsonView call, const ToolTypes& tools, bool strings_were_quoted) {
  const JsonView function = call.member("function").value_or(call);
  const std::optional<JsonView> name = function.member("name");
  const std::string tool = name && name->is_string() ? name->string() : "";
  if (tool.empty()) throw bad_input("the call has no name");
  // Models that have seen OpenAI's API sometimes put the arguments into a string.
  const JsonView given = function.member("arguments").value_or(function.member("parameters").value_or(JsonView("{}")));
  const std::string text = given.is_string() ? given.string() : std::string(given.text());
  const JsonView arguments = JsonView::checked(text, "The arguments");
  if (!arguments.is_object()) throw bad_input("the call's arguments are no object");
  AnswerPart part{Kind::ToolCall, tools.cast(tool, arguments, strings_were_quoted), tool};
  parse_json(part.text, "The arguments");  // A value that was cast adds its depth.
  return part;
}

}  // namespace

AnswerParts Field::read_calls(std::string_view body, const Regex::Groups& groups, const ToolTypes& tools,
                              int64_t& steps) const {
  AnswerParts calls;
  for (const std::string& text : transformed(*this, parse(body, steps), groups)) {
    const JsonView value(text);
    for (const JsonView call : value.is_array() ? value.elements() : std::vector{value}) {
      calls.push_back(read_call(call, tools, quotes_strings));
    }
  }
  if (calls.empty()) throw bad_input("the region holds no call");
  return calls;
}

ResponseTemplate::ResponseTemplate(const Json& description) {
  check_keys(description, {"version", "defaults", "fields", "start_anchor", "start_anchor_pattern"});
  if (const Json& version = optional_member(description, "version"); !version.is_null() && version != 1) {
    throw bad_input("version {} is not supported", excerpt(dump_json(version)));
  }
  start_anchor_ = read_delimiter(description, "start_anchor");
  const Json& fields = optional_member(description, "fields");
  if (!fields.is_object() || fields.empty()) throw bad_input("it has no fields");
  for (const auto& field : fields.items()) fields_.push_back(read_field(field.key(), field.value()));
  if (std::ranges::count_if(fields_, [](const Field& field) { return !field.open; }) > 1) {
    throw bad_input("more than one field lacks an opening delimiter");
  }
}

bool ResponseTemplate::has(Kind kind) const { return std::ranges::count(fields_, kind, &Field::kind) > 0; }

std::string_view ResponseTemplate::begun_answer(std::string_view prompt_end) const {
  size_t begin = prompt_end.size();
  int64_t steps = kAnchorSteps;
  for (size_t from = 0; start_anchor_ && from < prompt_end.size();) {
    const auto match = start_anchor_->search(prompt_end, from, /*text_continues=*/false, steps);
    if (!match) break;
    from = begin = match->end;
    if (match->begin == from && from < prompt_end.size()) from += utf8::first(prompt_end.substr(from)).bytes;
  }
  return prompt_end.substr(begin);
}

}  // namespace lockstep::response
