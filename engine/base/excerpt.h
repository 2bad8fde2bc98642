#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <fmt/core.h>

namespace lockstep {

constexpr bool is_control_byte(char byte) { return static_cast<unsigned char>(byte) < ' ' || byte == '\x7F'; }

/// Where the UTF-8 character that holds byte `at` begins. Past the end, it is the end.
constexpr size_t character_start(std::string_view text, size_t at) {
  if (at >= text.size()) return text.size();
  while (at > 0 && (text[at] & 0xC0) == 0x80) --at;
  return at;
}

/// As much of an untrusted text as a message should quote, cut between two characters. Control bytes are spelt out: a
/// zero would end the message.
inline std::string excerpt(std::string_view text, size_t limit_bytes = 120) {
  std::string quoted;
  for (const char byte : text.substr(0, character_start(text, limit_bytes))) {
    quoted += is_control_byte(byte) ? fmt::format("\\x{:02x}", int{byte}) : std::string(1, byte);
  }
  return text.size() > limit_bytes ? quoted + "…" : quoted;
}

}  // namespace lockstep
