#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// Without the spaces, tabs and line ends around it.
std::string_view trim_blanks(std::string_view text);

/// Every piece between separators, empty ones too. The pieces point into `text`.
std::vector<std::string_view> split_at(std::string_view text, char separator);

std::string ascii_lowercase(std::string_view text);

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// "a b" of "a%20b". A malformed escape stays as it is.
std::string percent_decoded(std::string_view text);

/// CR LF and a lone CR become LF.
std::string with_lf_endings(std::string_view text);

/// Nothing unless `text` is digits alone, and fits.
std::optional<int> parse_digits(std::string_view text);

/// The quotation mark that is open after `c`, or 0. `open` is the one that was open before.
char quote_after(char open, char c);

/// Splits at spaces outside quotes, and removes the quotes. Nothing else is special. An open quote is bad input.
std::vector<std::string> split_quoted(std::string_view text);

/// The last line that is not blank, cut to a length that a message can quote.
std::string last_line(std::string_view text);

}  // namespace lockstep
