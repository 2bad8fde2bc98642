#pragma once

#include <string>
#include <vector>

#include "tests/support/program.h"

namespace lockstep::test {

/// The last line of a command that has ended on a verdict.
inline Json last_line_of(const Outcome& outcome) {
  EXPECT_EQ(outcome.code, 3) << outcome.errors;
  const std::vector<Json> lines = outcome.lines();
  return lines.at(lines.size() - 1);
}

inline Json verdict_of(const Outcome& outcome) { return last_line_of(outcome).at("verdict"); }

inline bool eventually_says(const Program& program, const std::string& text) {
  return eventually([&] { return program.errors().find(text) != std::string::npos; });
}

}  // namespace lockstep::test
