#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace lockstep::jinja {

/// As Python's int(), within 64 bits. With the base 0, a prefix such as "0x" gives the base.
std::optional<int64_t> parse_integer(std::string_view text, int64_t base);

/// As Python's float().
std::optional<double> parse_float(std::string_view text);

}  // namespace lockstep::jinja
