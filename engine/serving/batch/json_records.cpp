#include "engine/serving/batch/json_records.h"

#include <algorithm>
#include <tuple>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/base/json.h"
#include "engine/base/strings.h"
#include "engine/base/unicode/encoding.h"
#include "engine/base/units.h"

// The JSON library alone decides what is valid. Fields are then cut from the text, since a tree of values would round
// long numbers.
namespace lockstep {
namespace {

void skip_blanks(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

/// Removes the first string, word or punctuation mark.
std::string_view take_token(std::string_view& text) {
  skip_blanks(text);
  size_t length = std::max<size_t>(text.find_first_of(" \t\r\n{}[],:\""), 1);
  if (text.starts_with('"')) {
    while (length < text.size() && text[length] != '"') length += text[length] == '\\' ? 2 : 1;
    ++length;
  }
  const std::string_view token = text.substr(0, length);
  text.remove_prefix(token.size());
  return token;
}

struct ValueText {
  std::string_view text;
  int levels = 0;
};

/// Removes the first token or, if that is an opening bracket, all up to its partner.
ValueText take_value(std::string_view& text) {
  skip_blanks(text);
  const auto begin = text.begin();
  int depth = 0;
  int levels = 0;
  do {
    const std::string_view token = take_token(text);
    if (token == "{" || token == "[") levels = std::max(levels, ++depth);
    if (token == "}" || token == "]") --depth;
  } while (depth > 0 && !text.empty());
  return {{begin, text.begin()}, levels};
}

/// The parser's error, if there is one. Python's words for missing numbers pass.
std::optional<std::string> syntax_error_of(std::string_view value) {
  std::string strict(value);
  for (std::string_view rest = value; !rest.empty();) {
    const std::string_view token = take_token(rest);
    if (token != "NaN" && token != "Infinity" && token != "-Infinity") continue;
    strict.replace(token.data() - value.data(), token.size(), token.size(), '1');
  }
  try {
    std::ignore = Json::parse(strict, [](int /*depth*/, Json::parse_event_t, Json& /*discarded*/) { return false; });
    return std::nullopt;
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();  // "[json.exception.…] what happened"
    return excerpt(cause.substr(cause.find("] ") + 2), 300);
  }
}

std::string unquoted(std::string_view token) { return Json::parse(token).get<std::string>(); }

/// `value` is valid JSON.
JsonRecord to_record(ValueText value, int max_levels) {
  if (!value.text.starts_with('{')) return {.problem = R"(It is not an object like {"id": 1, "prompt": "…"}.)"};
  if (value.levels > max_levels) {
    return {.problem = fmt::format("It nests deeper than the limit of {} levels.", max_levels)};
  }
  JsonRecord record;
  while (take_token(value.text) != "}") {  // The opening brace, or a comma.
    const std::string_view name = take_token(value.text);
    if (name == "}") break;
    take_token(value.text);  // The colon.
    record.fields.push_back({unquoted(name), compact_json(take_value(value.text).text)});
  }
  return record;
}

/// The items of a list, or else the value itself, which is valid JSON.
std::vector<JsonRecord> to_records(ValueText value, const BatchLimits& limits, RecordCount& count) {
  std::vector<JsonRecord> records;
  const auto add = [&](ValueText item, std::string place) {
    JsonRecord& record = records.emplace_back(to_record(item, limits.record_levels));
    record.place = std::move(place);
    count.add(record.place, record.problem);
  };
  if (!value.text.starts_with('[')) {
    add(value, "");
    return records;
  }
  while (take_token(value.text) != "]") {  // The opening bracket, or a comma.
    const ValueText item = take_value(value.text);
    if (item.text == "]") break;
    add(item, fmt::format("item {}", records.size() + 1));
  }
  return records;
}

JsonRecord broken(std::string_view text, std::string_view error) {
  const std::optional<EncodingProblem> problem = find_encoding_problem(text);
  if (!problem) return {.problem = fmt::format("It is not valid JSON: {}", error)};
  return {.problem = fmt::format("{} {}. {}", problem->line > 1 ? fmt::format("Line {}", problem->line) : "It",
                                 problem->cause, kEncodingAdvice)};
}

void append(std::vector<JsonRecord>& records, std::vector<JsonRecord> more, int64_t line) {
  for (JsonRecord& record : more) {
    record.place = fmt::format("line {}{}{}", line, record.place.empty() ? "" : ", ", record.place);
    records.push_back(std::move(record));
  }
}

/// Files that were joined may each have had a byte-order mark.
void skip_to_value(std::string_view& text) {
  for (skip_blanks(text); text.starts_with(kUtf8Mark); skip_blanks(text)) text.remove_prefix(kUtf8Mark.size());
}

/// Values one after another, however they are spread over lines. Returns the error, if there is one.
std::optional<std::string> read_values(std::string_view text, const BatchLimits& limits,
                                       std::vector<JsonRecord>& records) {
  RecordCount count(limits);
  int64_t line = 1;
  auto counted = text.begin();
  for (skip_to_value(text); !text.empty();) {
    line += std::count(counted, text.begin(), '\n');
    counted = text.begin();
    const ValueText value = take_value(text);
    if (const std::optional<std::string> error = syntax_error_of(value.text)) {
      return line > 1 ? fmt::format("counting from line {}, {}", line, *error) : *error;
    }
    skip_to_value(text);
    if (records.empty() && text.empty()) {
      records = to_records(value, limits, count);
    } else {
      append(records, to_records(value, limits, count), line);
    }
  }
  return std::nullopt;
}

/// Nothing unless some line is a whole object, and not an indented part of a larger one.
std::vector<JsonRecord> read_lines(std::string_view text, const BatchLimits& limits) {
  const char ending = text.find('\n') == std::string_view::npos ? '\r' : '\n';
  std::vector<JsonRecord> records;
  RecordCount count(limits);
  bool is_json_lines = false;
  for (int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = take_line(text, ending);
    if (trim_blanks(line).empty()) continue;
    std::vector<JsonRecord> found;
    const std::optional<std::string> error = read_values(line, limits, found);
    if (error) found = {broken(line, replace_all(*error, "line 1, ", ""))};
    is_json_lines = is_json_lines || (!error && line.starts_with('{'));
    size_t counted = records.size();
    append(records, std::move(found), number);
    for (; counted < records.size(); ++counted) {
      if (!is_json_lines && !count.takes_another_problem()) return {};
      count.add(records[counted].place, records[counted].problem);
    }
  }
  if (!is_json_lines) records.clear();
  return records;
}

}  // namespace

std::string compact_json(std::string_view value) {
  std::string json;
  while (!value.empty()) {
    const std::string_view token = take_token(value);
    if (token.find('\\') == std::string_view::npos) {
      json += token;
    } else {
      json += to_json_string(unquoted(token));
    }
  }
  return json;
}

void RecordCount::add(const std::string& place, const std::optional<std::string>& problem) {
  if (++records_ > limits_.records) {
    throw bad_input("It has more than the limit of {} records.", format_count(limits_.records));
  }
  if (!problem) return;
  if (!takes_another_problem()) {
    throw bad_input("More than {} of its records cannot be used, so none is. The first{}",
                    format_count(limits_.unusable_records), first_problem_);
  }
  if (unusable_++ == 0) first_problem_ = fmt::format("{}: {}", place.empty() ? "" : " is " + place, *problem);
}

std::vector<JsonRecord> read_json_records(std::string_view text, const BatchLimits& limits) {
  text = text.substr(0, text.find_last_not_of(" \t\r\n\x1A") + 1);  // The last is DOS's end of file.
  if (text.empty()) return {{.problem = "It is empty."}};
  std::vector<JsonRecord> records;
  const std::optional<std::string> error = read_values(text, limits, records);
  if (!error) return records;
  records = read_lines(text, limits);
  if (records.empty()) records.push_back(broken(text, *error));
  return records;
}

std::vector<JsonField> fields_of_object(std::string_view text) {
  constexpr BatchLimits kOneObject{.records = 1, .record_levels = kResultLevels};
  try {
    std::vector<JsonRecord> records = read_json_records(text, kOneObject);
    if (records.size() == 1 && records.front().place.empty()) return std::move(records.front().fields);
  } catch (const Error&) {  // There are several.
  }
  return {};
}

std::string write_json_record(const std::vector<JsonField>& fields) {
  std::string text = "{";
  for (const auto& [name, json] : fields) {
    text += fmt::format("{}\n  {}: {}", text.size() > 1 ? "," : "", to_json_string(name), json);
  }
  return text + "\n}\n";
}

std::string write_json_object(const std::vector<JsonField>& fields) {
  std::string text = "{";
  for (const auto& [name, json] : fields)
    text += fmt::format("{}{}:{}", text.size() > 1 ? "," : "", to_json_string(name), json);
  return text + "}";
}

bool is_loosely_named(std::string_view heading, std::string_view name) {
  heading = trim_blanks(heading);
  return heading.size() == name.size() && ascii_lowercase(heading) == ascii_lowercase(name);
}

const JsonField* find_field(const std::vector<JsonField>& fields, std::string_view name) {
  const bool has_exact = std::ranges::count(fields, name, &JsonField::name) > 0;
  const auto matches = [&](const JsonField& field) {
    return has_exact ? field.name == name : is_loosely_named(field.name, name);
  };
  const auto count = std::ranges::count_if(fields, matches);
  if (count > 1) throw bad_input(R"(It has more than one "{}".)", name);
  return count == 0 ? nullptr : &*std::ranges::find_if(fields, matches);
}

std::string take_field(std::vector<JsonField>& fields, std::string_view name) {
  const auto found = std::ranges::find(fields, name, &JsonField::name);
  if (found == fields.end()) return "";
  std::string json = std::move(found->json);
  fields.erase(found);
  return json;
}

std::string_view take_line(std::string_view& text, char ending) {
  const std::string_view line = text.substr(0, text.find(ending));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

}  // namespace lockstep
