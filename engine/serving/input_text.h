#pragma once

#include <optional>
#include <string>

namespace lockstep {

struct InputText {
  std::string text;
  bool guessed = false;  ///< It was taken for Windows-1252.
};

/// Converts a file to UTF-8. UTF-8, UTF-16 and UTF-32 are recognised, with or without a byte-order mark. Anything else
/// is in `encoding`, if that is given, or in Windows-1252, if it looks Western. Failing that it is returned as it is,
/// so that only its damaged lines fail. A character that the end cuts off is dropped; other damage is bad input.
InputText decode_input(std::string bytes, const std::optional<std::string>& encoding);

/// Refuses a name that iconv does not know.
void check_encoding(const std::string& encoding);

}  // namespace lockstep
