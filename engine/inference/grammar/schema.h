#pragma once

#include <string>
#include <string_view>

#include "engine/inference/text/response/answer_syntax.h"

namespace lockstep {

/// A JSON Schema for xgrammar, such that all which that generates is valid under `schema`. xgrammar skips what it
/// cannot enforce, mostly in silence. Here that is bad input, which names the keyword and its place.
std::string enforceable_schema(std::string_view schema, ArgumentStyle style);

}  // namespace lockstep
