#include "engine/inference/text/jinja/numbers.h"

#include <cctype>
#include <charconv>
#include <string>
#include <utility>

#include "engine/base/unicode/utf8.h"
#include "engine/inference/text/jinja/characters.h"

namespace lockstep::jinja {
namespace {

/// A number's sign, and the rest in lower case without the underscores that group its digits.
std::pair<std::string, std::string> sign_and_digits(std::string_view text) {
  text = utf8::trim_end(utf8::trim_start(text, is_python_space), is_python_space);
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);
  const auto is_digit_at = [&](size_t at) {
    return at < text.size() && std::isalnum(static_cast<unsigned char>(text[at])) != 0;
  };
  std::string digits;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '_' && is_digit_at(at - 1) && is_digit_at(at + 1)) continue;
    digits += static_cast<char>(std::tolower(static_cast<unsigned char>(text[at])));
  }
  return {negative ? "-" : "", digits};
}

template <typename Number, typename Format>
std::optional<Number> read_whole(const std::string& text, Format format) {
  Number number{};
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number, format);
  return failure == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

}  // namespace

std::optional<int64_t> parse_integer(std::string_view text, int64_t base) {
  auto [sign, digits] = sign_and_digits(text);
  for (const auto& [prefix, its_base] : {std::pair("0b", 2), std::pair("0o", 8), std::pair("0x", 16)}) {
    if (!digits.starts_with(prefix) || (base != 0 && base != its_base)) continue;
    base = its_base;
    digits.erase(0, 2);
  }
  if (base == 0) base = 10;
  if (base < 2 || base > 36 || digits.starts_with('-')) return std::nullopt;
  return read_whole<int64_t>(sign + digits, static_cast<int>(base));
}

std::optional<double> parse_float(std::string_view text) {
  const auto [sign, digits] = sign_and_digits(text);
  return digits.starts_with('-') ? std::nullopt : read_whole<double>(sign + digits, std::chars_format::general);
}

}  // namespace lockstep::jinja
