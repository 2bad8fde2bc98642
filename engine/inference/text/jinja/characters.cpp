#include "engine/inference/text/jinja/characters.h"

#include <array>
#include <string>

#include <utf8proc.h>

#include "engine/base/unicode/utf8.h"
#include "engine/inference/text/jinja/work.h"

namespace lockstep::jinja {
namespace {

constexpr int kCaseWork = 4;  // For each character, beside that of appending it.

bool in_categories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category >= first && category <= last;
}

char32_t simple_lower(char32_t code) { return utf8proc_tolower(static_cast<utf8proc_int32_t>(code)); }

char32_t simple_upper(char32_t code) { return utf8proc_toupper(static_cast<utf8proc_int32_t>(code)); }

bool has_case(char32_t code) { return is_lowercase(code) || is_uppercase(code); }

std::u32string folded(char32_t code) {
  std::array<utf8proc_int32_t, 4> parts{};  // The longest has 3.
  const utf8proc_ssize_t count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(),
                                                         std::ssize(parts), UTF8PROC_CASEFOLD, nullptr);
  return {parts.begin(), parts.begin() + count};
}

std::u32string lowered(char32_t code, bool ends_word) {
  if (code == U'Σ' && ends_word) return U"ς";
  return code == U'İ' ? folded(code) : std::u32string{simple_lower(code)};
}

/// A letter without a capital of its own, such as ß, takes those of the letters that it folds into.
std::u32string raised(char32_t code, bool first_only) {
  std::u32string parts = folded(code);
  if (parts.size() == 1 || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LU))
    parts = std::u32string(1, code);
  for (size_t i = 0; i < (first_only ? 1 : parts.size()); ++i) parts[i] = simple_upper(parts[i]);
  return parts;
}

bool wants_capital(Casing casing, char32_t code, char32_t previous, bool is_first) {
  switch (casing) {
    case Casing::Upper:
      return true;
    case Casing::Swapped:
      return is_lowercase(code);
    case Casing::Capitalized:
      return is_first;
    case Casing::Title:
      return !has_case(previous);
    case Casing::JinjaTitle:
      return is_python_space(previous) || std::u32string_view(U"-({[<").find(previous) != std::u32string_view::npos;
    default:
      return false;
  }
}

}  // namespace

bool is_python_space(char32_t code) { return utf8::is_space(code) || (code >= 0x1C && code <= 0x1F); }

bool is_line_break(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

bool is_letter(char32_t code) { return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }

bool is_decimal(char32_t code) { return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND); }

bool is_numeric(char32_t code) { return in_categories(code, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO); }

bool is_letter_or_number(char32_t code) { return is_letter(code) || is_numeric(code); }

bool is_printable(char32_t code) {
  return code == ' ' || in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool is_lowercase(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL) || simple_upper(code) != code;
}

bool is_uppercase(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LU) || simple_lower(code) != code;
}

Value change_case(MarkedView text, Casing casing) {
  MarkedText result;
  char32_t previous = ' ';
  utf8::for_each(text.bytes(), [&](char32_t code, std::string_view character) {
    const std::string_view rest(character.end(), text.bytes().end());
    const bool ends_word = has_case(previous) && (rest.empty() || !has_case(utf8::first(rest).code));
    std::u32string changed = casing == Casing::Folded ? folded(code) : lowered(code, ends_word);
    if (wants_capital(casing, code, previous, result.size() == 0)) {
      changed = raised(code, casing == Casing::Capitalized || casing == Casing::Title);
    }
    WorkLimit::charge(kCaseWork);
    for (const char32_t part : changed) append(result, utf8::encode(part), text.part(character).has_marks());
    previous = code;
  });
  return Value(std::move(result));
}

}  // namespace lockstep::jinja
