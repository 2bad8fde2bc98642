#include "engine/diagnosis/selftest/expert_checks.h"
#include "engine/diagnosis/selftest/quantised_values.h"
#include "tests/kernels/test_rank.h"

namespace lockstep::test {
namespace {

void expect_sound(DType type, const std::vector<ExpertCase>& cases) {
  expect_passed(check_experts(make_selftest_backend, test_device(), type, cases));
}

using Experts = testing::TestWithParam<DType>;
INSTANTIATE_TEST_SUITE_P(Each, Experts, kAllTypes, type_name);

TEST_P(Experts, FollowEveryRoutingRuleAndBreakTiesByIndex) {
  using enum RoutingRule;
  std::vector<ExpertCase> cases;
  for (const Routing& routing : std::initializer_list<Routing>{
           {.routed = 1, .chosen = 1},
           {.routed = 3, .chosen = 3, .rule = SoftmaxOfAll},
           {.routed = 33, .chosen = 4, .shared = SharedExpert::Plain, .rule = SigmoidNormalised, .scale = 2.5F},
           {.routed = 160, .chosen = 8, .rule = Sigmoid},
           {.routed = 256, .chosen = 8, .shared = SharedExpert::Gated, .rule = SoftmaxOfAll},
           {.routed = kMaxExperts, .chosen = kMaxChoices - 1, .shared = SharedExpert::Gated, .scale = 0.5F}}) {
    cases.push_back({routing, 24, 9});
    cases.back().routing.max_rows = 70;
  }
  expect_sound(GetParam(), cases);
}

// On a GPU these rows make tiles of 16, 32, 64 and 128, and several for one expert.
TEST_P(Experts, TakeAnySizesAndRows) {
  expect_sound(
      GetParam(),
      {{{.routed = 4, .chosen = 2, .max_rows = 300}, 9, 1, Activation::Silu},
       {{.routed = 4, .chosen = 2, .max_rows = 300}, 203, 150, Activation::ClampedSwiglu},
       {{.routed = 16, .chosen = 2, .max_rows = 100}, 1100, 300},
       {{.routed = 8, .chosen = 1, .shared = SharedExpert::Plain, .max_rows = 200}, 704, 144, Activation::GeluTanh}});
}

TEST_P(Experts, TakeEveryQuantisedLayout) {
  for (const QuantFormat& format : all_layouts()) {
    SCOPED_TRACE(name_of(format));
    expect_sound(
        GetParam(),
        {{{.routed = 3, .chosen = 2, .max_rows = 140}, fitting_inputs(format, 600), 40, Activation::Silu, format},
         {{.routed = 6, .chosen = 1, .max_rows = 70}, fitting_inputs(format, 96), 150, Activation::None, format}});
  }
}

}  // namespace
}  // namespace lockstep::test
