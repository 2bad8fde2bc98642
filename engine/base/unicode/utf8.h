#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep::utf8 {

constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

enum class Form : uint8_t {
  Valid,
  Unfinished,  ///< The text ends where more bytes could still make it valid.
  Invalid,
};

struct Character {
  Form form = Form::Valid;
  char32_t code = 0;  ///< U+FFFD unless it is valid.
  size_t bytes = 1;   ///< If it is not valid, the bytes that one U+FFFD stands for.
};

/// `text` must not be empty.
Character first(std::string_view text);
Character last(std::string_view text);

/// The offset of the first byte that belongs to no character.
std::optional<size_t> find_invalid(std::string_view text);

std::string encode(char32_t code);

/// The number of characters.
int64_t count(std::string_view text);

/// Unicode's White_Space property.
bool is_space(char32_t code);

template <typename Predicate>
std::string_view trim_start(std::string_view text, const Predicate& unwanted) {
  while (!text.empty() && unwanted(first(text).code)) text.remove_prefix(first(text).bytes);
  return text;
}

template <typename Predicate>
std::string_view trim_end(std::string_view text, const Predicate& unwanted) {
  while (!text.empty() && unwanted(last(text).code)) text.remove_suffix(last(text).bytes);
  return text;
}

/// Calls `visit(code, bytes)` for each character.
template <typename Visitor>
void for_each(std::string_view text, const Visitor& visit) {
  while (!text.empty()) {
    const Character character = first(text);
    visit(character.code, text.substr(0, character.bytes));
    text.remove_prefix(character.bytes);
  }
}

/// Like std::string_view::find, but in linear time whatever the two hold.
size_t find(std::string_view text, std::string_view part, size_t from = 0);

}  // namespace lockstep::utf8
