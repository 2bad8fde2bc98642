#include "engine/base/json.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/base/lfs.h"
#include "engine/base/units.h"

namespace lockstep {
namespace {

constexpr int kMaxDepth = 64;
constexpr int64_t kMaxValues = 8'000'000;  // The largest tokenizers have two million.
constexpr std::string_view kSpaces = " \t\r\n";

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

/// The usual slips of editing by hand, in plain words. Empty for any other error at the offset `at`.
std::string describe_slip(std::string_view text, size_t at, std::string_view cause) {
  if (text.find_first_not_of(kSpaces) == std::string_view::npos) return "it is empty.";
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) return "it is UTF-16. Save it as UTF-8.";
  if (at >= text.size()) return "";
  const auto on_line = [&](size_t offset, std::string_view slip) {
    return fmt::format("line {} has {}.", 1 + std::ranges::count(text.substr(0, offset), '\n'), slip);
  };
  const auto says = [&](std::string_view words) { return cause.find(words) != std::string_view::npos; };
  const auto finds = [&](std::initializer_list<std::string_view> starts) {
    return std::ranges::any_of(starts, [&](std::string_view start) { return text.substr(at).starts_with(start); });
  };
  if (says("ill-formed UTF-8")) return on_line(at, "text that is not UTF-8. Save it as UTF-8");
  if (says("invalid string")) return "";
  const size_t before = text.substr(0, at).find_last_not_of(kSpaces);
  if (finds({"}", "]"}) && before < at && text[before] == ',') return on_line(before, "a comma after the last item");
  if (finds({"//", "/*", "#"})) return on_line(at, "a comment, which JSON does not allow");
  if (finds({"'", "“", "”", "‘"})) return on_line(at, "a quotation mark other than \"");
  if (finds({"True", "False", "None"})) return on_line(at, "a word of Python's. Write true, false or null");
  if (finds({"NaN", "Infinity"})) return on_line(at, "NaN or Infinity, which JSON does not allow");
  if (finds({"```"})) return on_line(at, "a Markdown fence");
  return "";
}

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
  refuse_lfs_pointer(text, source);
  check_limits(text, source);
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    std::string_view cause = error.what();  // "[json.exception.…] what happened"
    cause.remove_prefix(cause.find("] ") + 2);
    const auto* located = dynamic_cast<const Json::parse_error*>(&error);
    const std::string slip = located != nullptr ? describe_slip(text, located->byte - 1, cause.substr(0, 300)) : "";
    throw bad_input("{} is not valid JSON: {}", source, slip.empty() ? excerpt(cause, 300) : slip);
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

std::string dump_json(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace lockstep
