// Plans from measured rates, and stages that span hosts.

#include "engine/inference/planner/speed.h"

#include <gmock/gmock.h>

#include "tests/inference/planner/gpu_plans.h"
#include "tests/support/errors.h"
#include "tests/support/model_shapes.h"

namespace lockstep::test {
namespace {

void slow_down(Placement& placement, double factor) {
  DeviceRates& rates = placement.rates.device;
  rates = rates.divided_by(factor);
}

double speed_as_tuned(const JobPlan& plan) {
  return plan.tuned_for == Tuning::Latency ? plan.estimated_tokens_per_second : plan.estimated_batch_tokens_per_second;
}

TEST(MeasuredPlans, ComeWithinATenthOfTheBestOfAllCutsAroundASlowCard) {
  for (const Tuning tuning : {Tuning::Latency, Tuning::Throughput}) {
    for (int slow = 0; slow < 3; ++slow) {
      std::vector<Placement> cards = measured_cards({1, 1, 1}, kTenGigabit);
      slow_down(cards[slow], 2.5);
      PlanOptions options{.context = 8192, .tune_for = tuning};
      const JobPlan chosen = make_plan({kLlama8B}, cards, options);
      double best = 0;
      for (int first = 1; first < 31; ++first) {
        for (int second = 1; first + second < 32; ++second) {
          options.split = {{1, first}, {1, second}, {1, 32 - first - second}};
          const JobPlan other = make_plan({kLlama8B}, cards, options);
          if (!other.misfit && other.kv_tokens >= 32768) best = std::max(best, speed_as_tuned(other));
        }
      }
      EXPECT_GT(speed_as_tuned(chosen), 0.9 * best) << to_string(tuning) << " with card " << slow << " slow";
      EXPECT_LT(chosen.stages[slow].layers.size(), 8);
    }
  }
}

TEST(MeasuredPlans, GiveAFasterCardALargerShareAsFarAsItHasRoom) {
  std::vector<Placement> cards = measured_cards({2}, {});
  slow_down(cards[1], 3);
  const auto first_share = [&](const char* model) {
    const JobPlan plan = make_plan({model}, cards, {.type = DType::BFloat16, .stages = 1, .context = 4096});
    EXPECT_EQ(plan.misfit, std::nullopt);
    return plan.ranks[0].shard_ratio / static_cast<double>(plan.ranks[0].shard_ratio + plan.ranks[1].shard_ratio);
  };
  EXPECT_DOUBLE_EQ(first_share(kLlama8B), 0.75);
  cards[0].device.free_bytes = cards[1].device.free_bytes = 13 * kGiB;
  EXPECT_THAT(first_share(kLlama8B), testing::AllOf(testing::Gt(0.55), testing::Lt(0.75)));
}

TEST(MeasuredPlans, IgnoreNoiseAndKeepWhatIsSetByHand) {
  std::vector<Placement> cards = measured_cards({1, 1}, kGigabit);
  slow_down(cards[1], 1.1);
  EXPECT_EQ(make_plan({kLlama8B}, cards, {}).stages[0].layers.size(), 16);
  slow_down(cards[1], 3);
  EXPECT_GT(make_plan({kLlama8B}, cards, {}).stages[0].layers.size(), 28);
  EXPECT_EQ(make_plan({kLlama8B}, cards, {.split = {{1, 10}, {1, 22}}}).stages[0].layers.size(), 10);
}

TEST(MeasuredPlans, TakeNarrowStagesWhereGathersAreSlow) {
  std::vector<Placement> cards = measured_cards({4}, {});
  for (Placement& card : cards) card.device.peer_link = LinkKind::NvLink;
  EXPECT_EQ(make_plan({kLlama8B}, cards, {}).stages.size(), 1);
  for (Placement& card : cards) card.rates.gather.latency_seconds = 200e-6;
  EXPECT_EQ(make_plan({kLlama8B}, cards, {}).stages.size(), 4);
}

TEST(MeasuredPlans, CountTheDelayOfBothWaysAndTheSpeedOfALink) {
  const auto plan_over = [](LinkRates network) {
    return make_plan({kLlama8B}, measured_cards({1, 1}, network),
                     {.split = {{1, 16}, {1, 16}}, .tune_for = Tuning::Throughput});
  };
  const auto token_seconds = [&](LinkRates network) { return 1 / plan_over(network).estimated_tokens_per_second; };
  EXPECT_NEAR(token_seconds({0.011, 1e9}) - token_seconds({0.001, 1e9}), 0.02, 1e-9);
  // Each new token comes with three of a prompt, and each has a row of 4,096 floats and a trailer.
  EXPECT_NEAR(plan_over({0.001, 1e6}).estimated_batch_tokens_per_second, 1e6 / 16400 / 4, 0.01);
}

TEST(StagesAcrossHosts, AreInTheClearOnlyWhereTheUserAsksAndThePlanSaysSo) {
  EXPECT_FALSE(plan_on(kLlama8B, {2, 2}).is_in_clear());
  for (PlanOptions options : {PlanOptions{.stages = 1}, {.split = {{3, 16}, {1, 16}}}}) {
    const JobPlan asked = plan_on(kLlama8B, {2, 2}, options);
    EXPECT_TRUE(asked.links.front().is_in_clear);
    EXPECT_THAT(asked.notes, testing::Contains(testing::HasSubstr("in the clear")));
    options.requires_encryption = true;
    EXPECT_THAT([&] { plan_on(kLlama8B, {2, 2}, options); }, FailsWith(ErrorKind::BadInput, "cannot encrypt"));
  }
}

TEST(StagesAcrossHosts, AreChosenForAModelThatNeedsOneOnlyIfTheyAreEncrypted) {
  constexpr const char* kOneLayer = R"({"model_type": "llama", "num_hidden_layers": 1})";
  std::vector<Placement> cards = measured_cards({1, 1}, kGigabit);
  EXPECT_THAT([&] { make_plan({kOneLayer}, cards, {}); }, FailsWith(ErrorKind::BadInput, "ask for it with --stages 1"));
  for (Placement& card : cards) card.nccl_encrypts = true;
  const JobPlan plan = make_plan({kOneLayer}, cards, {});
  EXPECT_TRUE(plan.has_stage_across_hosts());
  EXPECT_FALSE(plan.is_in_clear());
}

TEST(StagesAcrossHosts, DoNotComeOfTwoHostsThatDifferOnlyInTheirPort) {
  std::vector<Placement> cards = measured_cards({2}, {});
  cards[1].host_index = 1;
  EXPECT_EQ(make_plan({kLlama8B}, cards, {}).stages.size(), 2);
}

}  // namespace
}  // namespace lockstep::test
