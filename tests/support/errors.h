#pragma once

#include <string>

#include <gmock/gmock.h>

#include "engine/base/error.h"

namespace lockstep::test {

/// Matches a callable that throws an Error of this kind whose message contains `text`:
/// `EXPECT_THAT([] { parse("x"); }, FailsWith(ErrorKind::BadInput, "line 1"))`.
inline auto FailsWith(ErrorKind kind, const std::string& text) {
  return testing::Throws<Error>(
      testing::AllOf(testing::Property(&Error::kind, kind), testing::Property(&Error::what, testing::HasSubstr(text))));
}

}  // namespace lockstep::test
