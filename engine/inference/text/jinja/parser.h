#pragma once

#include <string_view>

#include "engine/inference/text/jinja/syntax.h"

namespace lockstep::jinja {

/// Errors start with their line.
Block parse(std::string_view source);

}  // namespace lockstep::jinja
