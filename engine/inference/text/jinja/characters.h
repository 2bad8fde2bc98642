#pragma once

#include <cstdint>

#include "engine/inference/text/jinja/value.h"

/// Python's classes of characters, and its rules for their case.
namespace lockstep::jinja {

bool is_python_space(char32_t code);
bool is_line_break(char32_t code);
bool is_letter(char32_t code);
bool is_decimal(char32_t code);
bool is_numeric(char32_t code);
bool is_letter_or_number(char32_t code);
bool is_printable(char32_t code);
bool is_lowercase(char32_t code);
bool is_uppercase(char32_t code);

enum class Casing : uint8_t {
  Lower,
  Upper,
  Folded,
  Swapped,
  Capitalized,
  Title,       ///< A word starts after any character that has no case.
  JinjaTitle,  ///< A word starts after a space, a hyphen or an opening bracket.
};

Value change_case(MarkedView text, Casing casing);

}  // namespace lockstep::jinja
