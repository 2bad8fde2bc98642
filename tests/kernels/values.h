#pragma once

#include <limits>

#include <gtest/gtest.h>

#include "engine/diagnosis/selftest/device_values.h"
#include "engine/diagnosis/selftest/selftest.h"

/// The self-test's values and references, as assertions.
namespace lockstep::test {

using namespace selftest;

inline testing::AssertionResult as_assertion(const std::optional<std::string>& errors) {
  return errors ? testing::AssertionFailure() << *errors : testing::AssertionSuccess();
}

/// Compares `actual`, rounded once to `type`, with the rows of `expected` from `first_row`.
inline testing::AssertionResult Matches(const Values& actual, DType type, const Reference& expected,
                                        int first_row = 0) {
  return as_assertion(find_errors(actual, type, expected, first_row));
}

inline testing::AssertionResult SameBits(const Values& actual, const Values& expected) {
  return as_assertion(find_changed_bits(actual, expected));
}

inline void expect_passed(const std::vector<Check>& checks) {
  EXPECT_FALSE(checks.empty());
  for (const Check& check : checks) EXPECT_TRUE(as_assertion(check.failure)) << check.name;
}

/// With rows of NaN added, up to `row_count`.
inline Values with_spare_rows(const Values& values, int row_count) {
  Values result(row_count, values.columns, std::numeric_limits<float>::quiet_NaN());
  result.paste(values, 0);
  return result;
}

}  // namespace lockstep::test
