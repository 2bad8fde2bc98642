#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "engine/base/range.h"

namespace lockstep {

/// "512 B", "1.5 MiB", "14.0 GiB".
std::string format_bytes(int64_t bytes);

/// Reads "24GiB", "24 GB", "0.5g" (binary) or a plain number of bytes from 1,024: a smaller one has lost its unit.
/// Anything else is bad input.
int64_t parse_bytes(std::string_view text);

/// The same for what a rank may use, where a plain number must be far larger to mean bytes.
int64_t parse_device_memory(std::string_view text);

/// Reads "50000-50019", or one port. Anything else is bad input.
Range parse_ports(std::string_view text);

/// "1,842".
std::string format_count(int64_t count);

/// "0–1, 3" for the ascending numbers 0, 1, 3.
std::string format_ranges(std::span<const int> numbers);

}  // namespace lockstep
