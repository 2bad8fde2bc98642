#pragma once

#include <cstdint>

#include "engine/inference/text/jinja/value.h"

namespace lockstep::jinja {

/// Python's `pattern % values`.
Value format_with_percent(MarkedView pattern, const Value& values);

/// Python's `pattern.format(arguments)`.
Value format_with_braces(MarkedView pattern, const Arguments& arguments);

/// The text between so many copies of `fill`. A negative count is none.
Value padded(MarkedView text, MarkedView fill, int64_t before, int64_t after);

}  // namespace lockstep::jinja
