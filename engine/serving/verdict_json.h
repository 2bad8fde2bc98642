#pragma once

#include "engine/base/json.h"
#include "engine/diagnosis/verdicts/verdict.h"

namespace lockstep {

/// A verdict as scripts read it, from the terminal and from /health alike. Add keys, but never rename one.
nlohmann::ordered_json verdict_fields(const Verdict& verdict);

}  // namespace lockstep
