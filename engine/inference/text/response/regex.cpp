#include "engine/inference/text/response/regex.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <functional>
#include <new>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"

namespace lockstep::response {
namespace {

constexpr uint32_t kMaxHeapKib = 16 << 10;

template <typename T>
auto owned(T* handle, void (*release)(T*)) {
  if (handle == nullptr) throw std::bad_alloc();
  return std::unique_ptr<T, void (*)(T*)>(handle, release);
}

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.begin()); }

/// PCRE2's own limit starts anew at each position, so every item of a pattern calls this instead.
int pay_for_step(pcre2_callout_block* /*where*/, void* steps) {
  return --*static_cast<int64_t*>(steps) < 0 ? PCRE2_ERROR_CALLOUT : 0;
}

Regex::Groups named_groups(const pcre2_code* code, const size_t* offsets, std::string_view text) {
  uint32_t count = 0;
  uint32_t entry_bytes = 0;
  PCRE2_SPTR entry = nullptr;  // A group's number in two bytes, and then its name.
  pcre2_pattern_info(code, PCRE2_INFO_NAMECOUNT, &count);
  pcre2_pattern_info(code, PCRE2_INFO_NAMEENTRYSIZE, &entry_bytes);
  pcre2_pattern_info(code, PCRE2_INFO_NAMETABLE, static_cast<void*>(&entry));
  Regex::Groups groups;
  for (; count > 0; --count, entry += entry_bytes) {
    const size_t* group = offsets + 2 * (size_t{entry[0]} << 8 | entry[1]);
    if (group[0] == PCRE2_UNSET) continue;
    groups[reinterpret_cast<const char*>(entry + 2)] = text.substr(group[0], group[1] - group[0]);
  }
  return groups;
}

}  // namespace

Regex::Regex(std::string_view expression) {
  constexpr uint32_t kOptions =
      PCRE2_UTF | PCRE2_UCP | PCRE2_DOTALL | PCRE2_DUPNAMES | PCRE2_NEVER_BACKSLASH_C | PCRE2_AUTO_CALLOUT;
  int failure = 0;
  size_t offset = 0;
  code_.reset(pcre2_compile(code_units(expression), expression.size(), kOptions, &failure, &offset, nullptr),
              pcre2_code_free);
  if (code_) return;
  std::array<PCRE2_UCHAR, 256> cause{};
  pcre2_get_error_message(failure, cause.data(), cause.size());
  throw bad_input("the pattern {} is malformed: {}", excerpt(expression), reinterpret_cast<const char*>(cause.data()));
}

Regex Regex::any_of(std::vector<std::string> literals) {
  std::ranges::sort(literals, std::greater(), &std::string::size);
  std::string expression;
  for (const std::string& literal : literals) {
    if (literal.empty()) throw bad_input("a delimiter is empty");
    if (!expression.empty()) expression += '|';
    for (const char byte : literal) {
      if (std::ispunct(static_cast<unsigned char>(byte)) != 0) expression += '\\';
      expression += byte;
    }
  }
  return Regex(expression);
}

std::optional<Regex::Match> Regex::search(std::string_view text, size_t from, bool text_continues,
                                          int64_t& steps) const {
  const auto data = owned(pcre2_match_data_create_from_pattern(code_.get(), nullptr), pcre2_match_data_free);
  const auto context = owned(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  pcre2_set_callout(context.get(), pay_for_step, &steps);
  pcre2_set_heap_limit(context.get(), kMaxHeapKib);
  const uint32_t options = PCRE2_NO_UTF_CHECK | (text_continues ? PCRE2_PARTIAL_HARD : 0);
  const int outcome = pcre2_match(code_.get(), code_units(text), text.size(), from, options, data.get(), context.get());
  if (outcome == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (outcome < 0 && outcome != PCRE2_ERROR_PARTIAL) throw bad_input("a pattern backtracks too much");
  const size_t* offsets = pcre2_get_ovector_pointer(data.get());
  Match match{.begin = std::max(offsets[0], from), .is_partial = outcome == PCRE2_ERROR_PARTIAL};
  match.end = std::max(offsets[1], match.begin);
  if (!match.is_partial) match.groups = named_groups(code_.get(), offsets, text);
  return match;
}

}  // namespace lockstep::response
