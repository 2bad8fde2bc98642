#include "engine/inference/text/tokenizer/normalizer.h"

#include <algorithm>
#include <array>
#include <map>

#include <utf8proc.h>

#include "engine/base/unicode/utf8.h"

namespace lockstep::tokens {
namespace {

using Codes = std::vector<utf8proc_int32_t>;

int combining_class(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

struct Decomposition {
  Decomposition(char32_t code, utf8proc_option_t options)
      : count(utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(), std::ssize(parts), options,
                                      nullptr)) {}

  std::array<utf8proc_int32_t, 32> parts{};  // The longest has 18.
  utf8proc_ssize_t count;
};

/// utf8proc_map would do all this, but it orders a run of marks in quadratic time.
Codes decompose(std::string_view text, utf8proc_option_t options) {
  Codes codes;
  utf8::for_each(text, [&](char32_t code, std::string_view) {
    const auto [parts, count] = Decomposition(code, options);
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

/// A text and its normal form decompose into the same number of codes, so counting those aligns the two.
MarkedText carry_marks(MarkedView text, std::string_view normal_form, utf8proc_option_t options) {
  std::vector<bool> marked;
  utf8::for_each(text.bytes(), [&](char32_t code, std::string_view character) {
    marked.insert(marked.end(), Decomposition(code, options).count, text.part(character).has_marks());
  });
  MarkedText result;
  auto first = marked.begin();
  utf8::for_each(normal_form, [&](char32_t code, std::string_view character) {
    const auto end = first + std::min(Decomposition(code, options).count, marked.end() - first);
    result.append(character, std::find(first, end, true) != end);
    first = end;
  });
  return result;
}

}  // namespace

Rewrite to_unicode_form(UnicodeForm form) {
  const bool composed = form == UnicodeForm::Nfc || form == UnicodeForm::Nfkc;
  const bool compatible = form == UnicodeForm::Nfkc || form == UnicodeForm::Nfkd;
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_STABLE | (composed ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE) | (compatible ? UTF8PROC_COMPAT : 0));
  return [options](MarkedView text) {
    Codes codes = decompose(text.bytes(), options);
    codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
    std::string result;
    for (const utf8proc_int32_t code : codes) result += utf8::encode(code);
    return text.has_marks() ? carry_marks(text, result, options) : MarkedText(std::move(result));
  };
}

Rewrite prepend(std::string prefix) {
  return [prefix = std::move(prefix)](MarkedView text) {
    MarkedText result(text.bytes().empty() ? "" : prefix);
    result.append(text);
    return result;
  };
}

Rewrite replace(Pattern pattern, std::string replacement) {
  return [pattern = std::move(pattern), replacement = std::move(replacement)](MarkedView text) {
    MarkedText result;
    for (const Stretch& stretch : pattern.cut(text.bytes())) {
      if (stretch.matches) {
        result.append(replacement, text.part(stretch.text).has_marks());
      } else {
        result.append(text.part(stretch.text));
      }
      check_growth(text.size(), result.size());
    }
    return result;
  };
}

MarkedText rewrite(MarkedView text, const std::vector<Rewrite>& steps) {
  MarkedText result(text);
  for (const Rewrite& step : steps) {
    result = step(result.view());
    check_growth(text.size(), result.size());
  }
  return result;
}

std::string rewrite(std::string_view text, const std::vector<Rewrite>& steps) {
  return rewrite(MarkedView(text), steps).bytes();
}

}  // namespace lockstep::tokens
