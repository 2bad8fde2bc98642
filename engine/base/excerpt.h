#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <fmt/core.h>

namespace lockstep {

constexpr bool is_control_byte(char byte) { return static_cast<unsigned char>(byte) < ' ' || byte == '\x7F'; }

/// As much of an untrusted text as a message should quote, cut between two characters. Control bytes are spelt out: a
/// zero would end the message.
inline std::string excerpt(std::string_view text, size_t limit_bytes = 120) {
  const bool is_cut = text.size() > limit_bytes;
  while (is_cut && limit_bytes > 0 && (text[limit_bytes] & 0xC0) == 0x80) --limit_bytes;
  std::string quoted;
  for (const char byte : text.substr(0, limit_bytes)) {
    quoted += is_control_byte(byte) ? fmt::format("\\x{:02x}", int{byte}) : std::string(1, byte);
  }
  return is_cut ? quoted + "…" : quoted;
}

}  // namespace lockstep
