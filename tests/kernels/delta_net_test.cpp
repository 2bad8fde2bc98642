#include "engine/diagnosis/selftest/delta_net_checks.h"
#include "tests/kernels/test_rank.h"

namespace lockstep::test {
namespace {

using DeltaNets = testing::TestWithParam<DType>;
INSTANTIATE_TEST_SUITE_P(Each, DeltaNets, kAllTypes, type_name);

TEST_P(DeltaNets, MatchTheReferenceWithTheSameBitsFromAnySavedState) {
  // Value heads, key heads, group, key size, value size, epsilon and cycle.
  const std::vector<DeltaNet> layers{{{0, 1}, {0, 1}, 1, 4, 4, 1e-6F},
                                     {{2, 7}, {0, 3}, 3, 20, 12, 1e-5F},
                                     {{1, 4}, {0, 2}, 2, 128, 128, 1e-6F},
                                     {{2, 5}, {0, 3}, 2, 100, 148, 1e-6F, 3},
                                     {{0, 2}, {0, 1}, 2, kMaxDeltaKeySize, kMaxDeltaValueSize, 1e-6F}};
  for_each_variant([&](int /*threads*/) { expect_passed(check_delta_net(make_selftest_backend, GetParam(), layers)); });
}

}  // namespace
}  // namespace lockstep::test
