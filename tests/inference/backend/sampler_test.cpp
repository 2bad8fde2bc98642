#include "engine/inference/backend/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include <gmock/gmock.h>

namespace lockstep {
namespace {

/// How often each token is chosen from these probabilities, over evenly spread draws.
std::vector<double> shares(const std::vector<double>& probabilities, const Sampling& sampling,
                           const std::vector<TokenId>& forbidden = {}) {
  constexpr int kDraws = 2000;
  std::vector<float> logits;
  logits.reserve(probabilities.size());
  for (const double probability : probabilities) logits.push_back(static_cast<float>(std::log(probability)));
  LogitEdits edits;
  for (const TokenId token : forbidden) edits.ban(token);
  std::vector<double> result(logits.size());
  for (int i = 0; i < kDraws; ++i) result[choose_token(logits, sampling, edits, (i + 0.5) / kDraws)] += 1.0 / kDraws;
  return result;
}

auto Near(const std::vector<double>& expected) { return testing::Pointwise(testing::DoubleNear(1e-3), expected); }

TEST(Sampler, FiltersMeanWhatTheyMeanInTransformers) {
  const std::vector<double> p{0.1, 0.4, 0.2, 0.3};
  EXPECT_THAT(shares(p, {}), Near({0, 1, 0, 0}));
  EXPECT_THAT(shares(p, {.temperature = 1}), Near(p));
  EXPECT_THAT(shares(p, {.temperature = 0.5}), Near({1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}));
  EXPECT_THAT(shares(p, {.temperature = 1, .top_k = 2}), Near({0, 4 / 7.0, 0, 3 / 7.0}));
  EXPECT_THAT(shares(p, {.temperature = 1, .top_p = 0.75}), Near({0, 4 / 9.0, 2 / 9.0, 3 / 9.0}));
  EXPECT_THAT(shares(p, {.temperature = 1, .top_p = 0}), Near({0, 1, 0, 0}));
  EXPECT_THAT(shares(p, {.temperature = 1, .min_p = 0.6}), Near({0, 4 / 7.0, 0, 3 / 7.0}));
  EXPECT_THAT(shares(p, {.temperature = 1}, {1}), Near({1 / 6.0, 0, 2 / 6.0, 3 / 6.0}));
  EXPECT_THAT(shares(p, {.temperature = 1e-300}), Near({0, 1, 0, 0}));
  // Top-p sees what top-k left, renormalised: 4/7 already passes 0.5.
  EXPECT_THAT(shares(p, {.temperature = 1, .top_k = 2, .top_p = 0.5}), Near({0, 1, 0, 0}));
  EXPECT_THAT(shares({0.5, 0.2, 0.2, 0.1}, {.temperature = 1, .top_k = 2}), Near({5 / 9.0, 2 / 9.0, 2 / 9.0, 0}));
}

TEST(Sampler, TheNucleusOfALargeVocabularyIsThatOfASort) {
  std::vector<double> p(3001);
  for (size_t token = 0; token < p.size(); ++token)
    p[token] = std::exp(-8 * random_draw(1, 0, static_cast<int>(token)));
  std::vector<double> sorted = p;
  std::ranges::sort(sorted, std::greater{});
  const double total = std::accumulate(p.begin(), p.end(), 0.0);
  double mass = 0;
  size_t kept = 0;
  while (mass < 0.4 * total) mass += sorted[kept++];

  const std::vector<double> got = shares(p, {.temperature = 1, .top_p = 0.4});
  for (size_t token = 0; token < p.size(); ++token) {
    EXPECT_EQ(got[token] > 0, p[token] >= sorted[kept - 1]) << token;
    EXPECT_NEAR(got[token], got[token] > 0 ? p[token] / mass : 0, 1e-3) << token;
  }
}

TEST(Sampler, ThePenaltyLowersEitherSign) {
  const Sampling sampling{.repetition_penalty = 2};
  const LogitEdits seen{.penalized = {0}};
  EXPECT_EQ(choose_token(std::vector{4.0F, 1.9F}, sampling, seen, 0), 0);
  EXPECT_EQ(choose_token(std::vector{4.0F, 2.1F}, sampling, seen, 0), 1);
  EXPECT_EQ(choose_token(std::vector{-1.0F, -1.9F}, sampling, seen, 0), 1);
}

TEST(Sampler, InMiisOrderTopPSeesTheModelsOwnProbabilities) {
  const std::vector<double> p{0.1, 0.4, 0.2, 0.3};
  EXPECT_THAT(shares(p, {.temperature = 1, .top_k = 2, .top_p = 0.5, .top_p_first = true}),
              Near({0, 4 / 7.0, 0, 3 / 7.0}));
  EXPECT_THAT(shares(p, {.temperature = 0.5, .top_p = 0.5, .top_p_first = true}), Near({0, 16 / 25.0, 0, 9 / 25.0}));
  EXPECT_THAT(shares(p, {.temperature = 1, .top_k = 1, .top_p = 0.8, .top_p_first = true}), Near({0, 1, 0, 0}));
}

TEST(Sampler, TheTopLogitsFallAndEqualsKeepTheirOrder) {
  const std::vector logits{1.0F, 3.0F, -2.0F, 3.0F, 2.0F};
  EXPECT_EQ(top_logits(logits, 3), (std::vector<ChosenToken>{{1, 3}, {3, 3}, {4, 2}}));
  EXPECT_EQ(top_logits(logits, 20).size(), 5);
}

TEST(Sampler, DrawsAreUniformAndDependOnEachOfTheirKeys) {
  std::vector<int> bins(10);
  for (int position = 0; position < 10000; ++position) ++bins.at(static_cast<size_t>(10 * random_draw(7, 0, position)));
  EXPECT_THAT(bins, testing::Each(testing::AllOf(testing::Gt(900), testing::Lt(1100))));
  EXPECT_NE(random_draw(7, 0, 1), random_draw(8, 0, 1));
  EXPECT_NE(random_draw(7, 0, 1), random_draw(7, 1, 1));
  EXPECT_NE(random_draw(7, 0, 1), random_draw(7, 1, 0));
}

}  // namespace
}  // namespace lockstep
