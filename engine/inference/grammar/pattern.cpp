#include "engine/inference/grammar/pattern.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/unicode/utf8.h"

namespace lockstep {
namespace {

constexpr size_t kMaxPatternBytes = size_t{16} << 10;
constexpr int kMaxGroups = 1000;

}  // namespace

void check_pattern_size(std::string_view pattern) {
  if (pattern.size() > kMaxPatternBytes || std::ranges::count(pattern, '(') > kMaxGroups) {
    throw bad_input("a pattern may have {} bytes and {} groups.", kMaxPatternBytes, kMaxGroups);
  }
}

std::string whole_string_pattern(std::string_view pattern) {
  check_pattern_size(pattern);
  const bool has_start = pattern.starts_with('^');
  bool has_end = false;
  bool is_escaped = false;
  std::string body;
  utf8::for_each(pattern.substr(has_start ? 1 : 0), [&](char32_t code, std::string_view bytes) {
    const bool is_printable = code >= ' ' && code <= '~';
    body += is_printable ? bytes : fmt::format("{}u{{{:x}}}", is_escaped ? "" : "\\", uint32_t{code});
    has_end = code == '$' && !is_escaped;
    is_escaped = code == '\\' && !is_escaped;
  });
  if (has_end) body.pop_back();
  if (has_start == has_end) return body;
  return has_start ? fmt::format("({}).*", body) : fmt::format(".*({})", body);
}

}  // namespace lockstep
