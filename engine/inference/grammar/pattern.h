#pragma once

#include <string>
#include <string_view>

namespace lockstep {

/// Refuses, as bad input, a regular expression so large that xgrammar could run out of stack.
void check_pattern_size(std::string_view pattern);

/// A schema's "pattern" as xgrammar takes it: in printable ASCII, and to be matched by the whole string. With only one
/// anchor, it is open at the other end.
std::string whole_string_pattern(std::string_view pattern);

}  // namespace lockstep
