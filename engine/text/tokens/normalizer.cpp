#include "engine/text/tokens/normalizer.h"

#include <algorithm>
#include <array>
#include <map>

#include <utf8proc.h>

#include "engine/text/utf8.h"

namespace lockstep::tokens {
namespace {

using Codes = std::vector<utf8proc_int32_t>;

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

/// utf8proc_map would do all this, but it orders a run of marks in quadratic time.
Codes decompose(std::string_view text, utf8proc_option_t options) {
  Codes codes;
  utf8::for_each(text, [&](char32_t code, std::string_view) {
    std::array<utf8proc_int32_t, 32> parts{};  // The longest decomposition has 18.
    const auto count =
        utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(), parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  });
  for (auto marks = codes.begin(); marks != codes.end();) {
    marks = std::find_if(marks, codes.end(), combining_class);
    const auto end = std::find_if_not(marks, codes.end(), combining_class);
    std::multimap<int, utf8proc_int32_t> by_class;  // Marks of one class keep their order.
    for (auto mark = marks; mark != end; ++mark) by_class.emplace(combining_class(*mark), *mark);
    for (const auto& entry : by_class) *marks++ = entry.second;
  }
  return codes;
}

}  // namespace

Rewrite to_unicode_form(UnicodeForm form) {
  const bool composed = form == UnicodeForm::Nfc || form == UnicodeForm::Nfkc;
  const bool compatible = form == UnicodeForm::Nfkc || form == UnicodeForm::Nfkd;
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) | (compatible ? UTF8PROC_COMPAT : 0));
  return [options](std::string_view text) {
    Codes codes = decompose(text, options);
    codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
    std::string result;
    for (const utf8proc_int32_t code : codes) result += utf8::encode(code);
    return result;
  };
}

Rewrite prepend(std::string prefix) {
  return [prefix = std::move(prefix)](std::string_view text) { return text.empty() ? "" : prefix + std::string(text); };
}

Rewrite replace(Pattern pattern, std::string replacement) {
  return [pattern = std::move(pattern), replacement = std::move(replacement)](std::string_view text) {
    return pattern.replace(text, replacement);
  };
}

std::string rewrite(std::string_view text, const std::vector<Rewrite>& steps) {
  std::string result(text);
  for (const Rewrite& step : steps) {
    result = step(result);
    check_growth(text.size(), result.size());
  }
  return result;
}

}  // namespace lockstep::tokens
