#include "engine/base/json.h"

#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/base/lfs.h"
#include "engine/base/units.h"

namespace lockstep {
namespace {

constexpr int kMaxDepth = 64;
constexpr int64_t kMaxValues = 8'000'000;  // The largest tokenizers have two million.

/// Calls `visit(offset)` for each byte that is not part of a string.
template <typename Visitor>
void for_each_outside_strings(std::string_view text, const Visitor& visit) {
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') {
      in_string = !in_string;
    } else if (!in_string) {
      visit(i);
    } else if (text[i] == '\\') {
      ++i;
    }
  }
}

// Copying, comparing and printing a value recurse, and three bytes of text can take a hundred in memory. So both are
// bounded before a value is built.
void check_limits(std::string_view text, std::string_view source) {
  int64_t depth = 0;
  int64_t values = 0;
  for_each_outside_strings(text, [&](size_t at) {
    const bool opens = text[at] == '[' || text[at] == '{';
    if (opens) ++depth;
    if ((opens || text[at] == ',') && ++values > kMaxValues) {
      throw bad_input("{} has more than the limit of {} values.", source, format_count(kMaxValues));
    }
    if (text[at] == ']' || text[at] == '}') --depth;
    if (depth > kMaxDepth) throw bad_input("{} nests deeper than the limit of {} levels.", source, kMaxDepth);
  });
}

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
  refuse_lfs_pointer(text, source);
  // The parser would only call the byte-order mark an invalid literal.
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    throw bad_input("{} is not valid JSON: it is UTF-16. Save it as UTF-8.", source);
  check_limits(text, source);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    std::string_view cause = error.what();  // "[json.exception.…] what happened"
    cause.remove_prefix(cause.find("] ") + 2);
    throw bad_input("{} is not valid JSON: {}", source, excerpt(cause, 300));
  }
}

Json parse_settings_json(std::string_view text, std::string_view source) {
  std::string strict;
  size_t copied = 0;
  for_each_outside_strings(text, [&](size_t at) {
    for (const std::string_view word : {"NaN", "-Infinity", "Infinity"}) {
      if (at < copied || !text.substr(at).starts_with(word)) continue;
      strict += fmt::format(R"({}{{"__float__":"{}"}})", text.substr(copied, at - copied), word);
      copied = at + word.size();
    }
  });
  return parse_json(strict.append(text.substr(copied)), source);
}

const Json& optional_member(const Json& object, const char* key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found != object.end() ? *found : kNull;
}

std::optional<std::string> string_member(const Json& object, const char* key) {
  const Json& member = optional_member(object, key);
  return member.is_string() ? std::optional(member.get<std::string>()) : std::nullopt;
}

std::string dump_json(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace lockstep
