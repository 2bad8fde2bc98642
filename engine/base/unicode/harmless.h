#pragma once

#include <string>
#include <string_view>

/// Text without the characters that a terminal would obey and not show: the C0 and C1 controls but for newline and tab,
/// and those that override the direction of writing.
namespace lockstep {

/// Spells out such characters, and bytes that are not UTF-8: "\x1b", "\u202e".
std::string harmless(std::string_view text);

/// The same for a name or a label, which must not break its line either.
std::string harmless_on_one_line(std::string_view text);

/// Escapes such characters as JSON does, so that a document keeps its meaning.
std::string harmless_json(std::string_view json);

}  // namespace lockstep
