#include "engine/base/unicode/harmless.h"

#include <fmt/core.h>

#include "engine/base/unicode/utf8.h"

namespace lockstep {
namespace {

bool steers_terminals(char32_t code) {
  const bool is_control = (code < 0x20 && code != '\n' && code != '\t') || (code >= 0x7F && code <= 0x9F);
  const bool sets_direction = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return is_control || sets_direction;
}

std::string spell_out(std::string_view text, bool (*is_unwanted)(char32_t)) {
  std::string shown;
  while (!text.empty()) {
    const utf8::Character character = utf8::first(text);
    const std::string_view bytes = text.substr(0, character.bytes);
    const auto code = static_cast<uint32_t>(character.code);
    if (character.form != utf8::Form::Valid) {
      for (const char byte : bytes) shown += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
    } else if (is_unwanted(character.code)) {
      shown += code <= 0xFF ? fmt::format("\\x{:02x}", code) : fmt::format("\\u{:04x}", code);
    } else {
      shown += bytes;
    }
    text.remove_prefix(bytes.size());
  }
  return shown;
}

}  // namespace

std::string harmless(std::string_view text) { return spell_out(text, steers_terminals); }

std::string harmless_on_one_line(std::string_view text) {
  return spell_out(text, [](char32_t code) { return code < 0x20 || steers_terminals(code); });
}

std::string harmless_json(std::string_view json) {
  std::string escaped;
  utf8::for_each(json, [&](char32_t code, std::string_view bytes) {
    escaped += steers_terminals(code) ? fmt::format("\\u{:04x}", static_cast<uint32_t>(code)) : std::string(bytes);
  });
  return escaped;
}

}  // namespace lockstep
