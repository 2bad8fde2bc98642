#pragma once

#include <string_view>
#include <vector>

#include "engine/base/error.h"
#include "tests/support/files.h"

namespace lockstep::fuzz {

/// Defined once, as a constant, in each target's source file. `use` gets any bytes, and may refuse them with an Error.
/// Any other exception is a finding.
struct Target {
  Target(std::string_view target_name, void (*use_input)(std::string_view));

  std::string_view name;
  void (*use)(std::string_view input);
};

/// Those that are linked into this program.
const std::vector<const Target*>& targets();

/// Aborts unless the property holds, so that no handler can hide the finding.
void require(bool holds, std::string_view property);

/// Whether `action` ends without an Error.
template <typename Action>
bool accepts(const Action& action) {
  try {
    action();
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace lockstep::fuzz
