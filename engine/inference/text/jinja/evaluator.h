#pragma once

#include "engine/inference/text/jinja/syntax.h"

namespace lockstep::jinja {

/// Runs a template within fixed limits of work, depth and output. Errors start with their line, except a Refusal.
MarkedText render(const Block& program, Variables variables);

}  // namespace lockstep::jinja
