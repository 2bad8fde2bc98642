#include "engine/inference/runtime/scheduling/prefill_budget.h"

#include <functional>
#include <random>

#include <gtest/gtest.h>

namespace lockstep {
namespace {

struct Paced {
  double mean_tokens = 0;
  double longest_seconds = 0;
};

/// Steps that always have prompts to read, and take `seconds(step, prompt tokens)` give or take 5%. The first 20 are
/// left out of the result.
Paced pace(PrefillBudget& budget, int steps, const std::function<double(int, int)>& seconds) {
  constexpr int kSettling = 20;
  std::mt19937 random(1);
  std::uniform_real_distribution noise(0.95, 1.05);
  Paced paced;
  for (int step = 0; step < steps; ++step) {
    const int tokens = budget.tokens();
    const double time = seconds(step, tokens) * noise(random);
    budget.observe(tokens, PrefillBudget::Seconds(time));
    if (step < kSettling) continue;
    paced.mean_tokens += static_cast<double>(tokens) / (steps - kSettling);
    paced.longest_seconds = std::max(paced.longest_seconds, time);
  }
  return paced;
}

Paced pace(double fixed, double per_token) {
  PrefillBudget budget;
  return pace(budget, 5000, [=](int /*step*/, int tokens) { return fixed + per_token * tokens; });
}

TEST(PrefillBudget, FillsTheBudgetOfAFastJob) {
  const Paced paced = pace(0.005, 30e-6);
  EXPECT_GT(paced.mean_tokens, 900);
  EXPECT_LT(paced.longest_seconds, 0.04);
}

TEST(PrefillBudget, GivesASlowJobThreeDecodeStepsThoughItNeverRunsOutOfPrompts) {
  for (const auto& [fixed, per_token] : {std::pair(0.1, 250e-6), {2, 1e-3}, {0.04, 1e-3}}) {
    const Paced paced = pace(fixed, per_token);
    EXPECT_GT(paced.mean_tokens, 0.9 * 2 * fixed / per_token);
    EXPECT_LT(paced.longest_seconds, 3.6 * fixed);
  }
}

TEST(PrefillBudget, ReadsAFewTokensEvenWhereThatIsOverTheBudget) {
  EXPECT_NEAR(pace(0.005, 1).mean_tokens, kMinPrefillTokens, 1.5);
}

TEST(PrefillBudget, FollowsAGrowingContextAndAGrowingBatch) {
  PrefillBudget budget;
  const auto long_prompt = [](int step, int tokens) { return 0.005 + (25 + step) * 1e-6 * tokens; };
  EXPECT_LT(pace(budget, 300, long_prompt).longest_seconds, 0.042);
  const auto large_batch = [](int step, int tokens) { return 0.005 + std::min(step, 300) * 1e-4 + 25e-6 * tokens; };
  EXPECT_GT(pace(budget, 600, large_batch).mean_tokens, 1800);
}

TEST(PrefillBudget, SoonForgetsAStepThatWasSuspended) {
  PrefillBudget budget;
  const auto seconds = [](int step, int tokens) { return step == 5 || step == 17 ? 70 : 0.1 + 250e-6 * tokens; };
  EXPECT_NEAR(pace(budget, 200, seconds).mean_tokens, 800, 160);
}

}  // namespace
}  // namespace lockstep
