#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

/// The bytes of a user's file as text. No encoding is ever guessed.
namespace lockstep {

inline constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

/// Converts from the form that a byte-order mark names, or else from `encoding`, and drops the mark. A character that
/// the end cuts off is dropped; other damage is bad input. With neither, the bytes are taken for UTF-8 and returned
/// unchecked, so that the caller can decide how much a bad one spoils.
std::string to_utf8(std::string bytes, const std::optional<std::string>& encoding = std::nullopt);

/// Refuses a name that iconv does not know.
void check_encoding(const std::string& encoding);

struct EncodingProblem {
  int64_t line = 0;        ///< From 1.
  std::string_view cause;  ///< Such as "is not UTF-8".
};

/// The first null byte, or else the first byte that is not UTF-8.
std::optional<EncodingProblem> find_encoding_problem(std::string_view text);

}  // namespace lockstep
