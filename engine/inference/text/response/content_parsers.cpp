#include "engine/inference/text/response/content_parsers.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/base/json_view.h"
#include "engine/base/strings.h"
#include "engine/base/unicode/utf8.h"
#include "engine/inference/text/response/regex.h"

namespace lockstep::response {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr size_t kMaxStringDelimiters = 8;

std::string separator(const Json& given) {
  if (!given.is_string() || given.get_ref<const std::string&>().empty()) throw bad_input("a separator is no text");
  return given;
}

std::string_view stripped(std::string_view text, bool strips) { return strips ? trim_blanks(text) : text; }

/// JSON as some models write it.
struct JsonDialect {
  bool has_bare_keys = false;
  std::vector<std::pair<std::string, std::string>> string_delimiters;  ///< Nothing is escaped between a pair.

  std::string translate(std::string_view text) const {
    std::string json;
    while (!text.empty()) {
      const bool may_be_key = has_bare_keys && (json.ends_with('{') || json.ends_with(','));
      if (take_delimited_string(text, json) || (may_be_key && take_bare_key(text, json))) continue;
      const size_t bytes = text.starts_with('"') ? quoted_bytes(text) : 1;
      json += text.substr(0, bytes);
      text.remove_prefix(bytes);
    }
    return json;
  }

  bool take_delimited_string(std::string_view& text, std::string& json) const {
    for (const auto& [open, close] : string_delimiters) {
      if (!text.starts_with(open)) continue;
      const size_t end = utf8::find(text, close, open.size());
      if (end == kNowhere) throw bad_input("a string does not end");
      json += to_json_string(text.substr(open.size(), end - open.size()));
      text.remove_prefix(end + close.size());
      return true;
    }
    return false;
  }

  static bool take_bare_key(std::string_view& text, std::string& json) {
    const size_t end = text.find_first_of(R"({}[],:")");
    if (end == kNowhere || text[end] != ':') return false;
    json += to_json_string(trim_blanks(text.substr(0, end)));
    text.remove_prefix(end);
    return true;
  }

  static size_t quoted_bytes(std::string_view text) {
    size_t at = 1;
    while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
    return std::min(at + 1, text.size());
  }
};

ContentParser text_parser(const Json& arguments) {
  check_keys(arguments, {"strip"});
  return [strips = optional_member(arguments, "strip") != false](std::string_view text, int64_t& /*steps*/) {
    return to_json_string(stripped(text, strips));
  };
}

ContentParser json_parser(const Json& arguments) {
  check_keys(arguments, {"unquoted_keys", "string_delims", "allow_non_json"});
  JsonDialect dialect{.has_bare_keys = optional_member(arguments, "unquoted_keys") == true};
  for (const Json& pair : optional_member(arguments, "string_delims")) {
    if (!pair.is_array() || pair.size() != 2 || dialect.string_delimiters.size() == kMaxStringDelimiters) {
      throw bad_input("string_delims must be at most {} pairs", kMaxStringDelimiters);
    }
    dialect.string_delimiters.emplace_back(separator(pair[0]), separator(pair[1]));
  }
  const bool allows_text = optional_member(arguments, "allow_non_json") == true;
  return [dialect, allows_text](std::string_view text, int64_t& /*steps*/) {
    try {
      const std::string json = dialect.translate(text);
      return std::string(JsonView::checked(json, "The text").text());
    } catch (const Error&) {
      if (!allows_text) throw;
      return to_json_string(trim_blanks(text));
    }
  };
}

ContentParser value_parser(const Json& arguments) {
  const Json& description = optional_member(arguments, "value_parser");
  if (description.is_null()) return text_parser({{"strip", false}});
  check_keys(description, {"name", "args"});
  return make_content_parser(string_member(description, "name").value_or("text"), optional_member(description, "args"));
}

ContentParser xml_parser(const Json& arguments) {
  check_keys(arguments, {"tag_pattern", "value_parser"});
  const std::optional<std::string> pattern = string_member(arguments, "tag_pattern");
  if (!pattern) throw bad_input("xml-inline needs a tag_pattern");
  return [tag = Regex(*pattern), parse_value = value_parser(arguments)](std::string_view text, int64_t& steps) {
    JsonObjectWriter object;
    size_t from = 0;
    while (auto match = tag.search(text, from, /*text_continues=*/false, steps)) {
      if (match->end == from || !match->groups.contains("key")) throw bad_input("a tag has no key");
      object.add(match->groups["key"], parse_value(match->groups["value"], steps));
      from = match->end;
    }
    return object.text();
  };
}

ContentParser lines_parser(const Json& arguments) {
  check_keys(arguments, {"line_sep", "kv_sep", "strip", "value_parser"});
  const auto separator_or = [&](const char* key, const char* usual) {
    return arguments.contains(key) ? separator(arguments[key]) : usual;
  };
  return [line_end = separator_or("line_sep", "\n"), key_end = separator_or("kv_sep", ":"),
          strips = optional_member(arguments, "strip") != false,
          parse_value = value_parser(arguments)](std::string_view text, int64_t& steps) {
    JsonObjectWriter object;
    for (size_t begin = 0, end = 0; begin < text.size(); begin = end + line_end.size()) {
      end = std::min(utf8::find(text, line_end, begin), text.size());
      const std::string_view line = text.substr(begin, end - begin);
      const size_t middle = utf8::find(line, key_end);
      if (middle == kNowhere) continue;
      object.add(stripped(line.substr(0, middle), strips),
                 parse_value(stripped(line.substr(middle + key_end.size()), strips), steps));
    }
    return object.text();
  };
}

}  // namespace

ContentParser make_content_parser(const std::string& name, const Json& arguments) {
  if (name == "text") return text_parser(arguments);
  if (name == "json") return json_parser(arguments);
  if (name == "xml-inline") return xml_parser(arguments);
  if (name == "kv-lines") return lines_parser(arguments);
  throw bad_input("the content parser '{}' is not supported", excerpt(name));
}

void check_keys(const Json& description, std::initializer_list<std::string_view> known) {
  if (description.is_null()) return;
  if (!description.is_object()) throw bad_input("{} is no object", excerpt(dump_json(description)));
  for (const auto& member : description.items()) {
    if (std::ranges::count(known, member.key()) == 0) {
      throw bad_input("the key '{}' is not supported", excerpt(member.key()));
    }
  }
}

}  // namespace lockstep::response
