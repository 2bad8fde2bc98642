#include "engine/base/unicode/utf8.h"

#include <array>
#include <bit>
#include <cstring>

#include <utf8proc.h>

namespace lockstep::utf8 {
namespace {

constexpr char32_t kReplacementCode = 0xFFFD;

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

/// The second byte rules out overlong forms, surrogates and codes past U+10FFFF.
bool may_follow(unsigned char lead, unsigned char second) {
  return !(lead == 0xE0 && second < 0xA0) && !(lead == 0xED && second > 0x9F) && !(lead == 0xF0 && second < 0x90) &&
         !(lead == 0xF4 && second > 0x8F);
}

}  // namespace

Character first(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {Form::Valid, lead, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Form::Invalid, kReplacementCode, 1};
  const auto bytes = static_cast<size_t>(std::countl_one(lead));
  char32_t code = lead & (0x7FU >> bytes);
  for (size_t i = 1; i < bytes; ++i) {
    if (i == text.size()) return {Form::Unfinished, kReplacementCode, i};
    if (!is_continuation(text[i]) || (i == 1 && !may_follow(lead, text[i])))
      return {Form::Invalid, kReplacementCode, i};
    code = (code << 6) | (text[i] & 0x3F);
  }
  return {Form::Valid, code, bytes};
}

Character last(std::string_view text) {
  size_t bytes = 1;
  while (bytes < 4 && bytes < text.size() && is_continuation(text[text.size() - bytes])) ++bytes;
  const Character character = first(text.substr(text.size() - bytes));
  return character.bytes == bytes ? character : Character{Form::Invalid, kReplacementCode, 1};
}

std::optional<size_t> find_invalid(std::string_view text) {
  for (size_t offset = 0; offset < text.size();) {
    const Character character = first(text.substr(offset));
    if (character.form != Form::Valid) return offset;
    offset += character.bytes;
  }
  return std::nullopt;
}

std::string encode(char32_t code) {
  const auto point = static_cast<utf8proc_int32_t>(code);
  if (!utf8proc_codepoint_valid(point)) return std::string(kReplacement);
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t count = utf8proc_encode_char(point, bytes.data());
  return {bytes.begin(), bytes.begin() + count};
}

int64_t count(std::string_view text) {
  int64_t characters = 0;
  for_each(text, [&](char32_t, std::string_view) { ++characters; });
  return characters;
}

bool is_space(char32_t code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return code == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

size_t find(std::string_view text, std::string_view part, size_t from) {
  if (from + part.size() > text.size()) return std::string_view::npos;
  if (part.empty()) return from;
  const void* found = ::memmem(&text[from], text.size() - from, part.data(), part.size());
  return found != nullptr ? static_cast<const char*>(found) - text.data() : std::string_view::npos;
}

}  // namespace lockstep::utf8
