#include <algorithm>
#include <map>

#include "tests/kernels/test_rank.h"

namespace lockstep::test {
namespace {

const std::map<std::string, Sampling> kSamplings{
    {"greedy with penalties", {.repetition_penalty = 1.3, .presence_penalty = 0.5, .frequency_penalty = 0.25}},
    {"plain", {.temperature = 1}},
    {"cold", {.temperature = 1e-6, .top_p = 0.5}},
    {"hot, top-k", {.temperature = 1e30, .top_k = 7}},
    {"top-k 1", {.temperature = 1, .top_k = 1}},
    {"top-p 0", {.temperature = 1, .top_p = 0}},
    {"top-p", {.temperature = 0.7, .top_p = 0.9, .repetition_penalty = 1.1}},
    {"min-p", {.temperature = 1, .min_p = 0.3, .logit_bias = {{3, 5}, {4, -100}}}},
    {"all filters", {.temperature = 1.5, .top_k = 50, .top_p = 0.8, .min_p = 0.05}},
    {"top-p first", {.temperature = 2, .top_k = 40, .top_p = 0.3, .top_p_first = true}},
};

/// A spread row, a row of few values with many ties, a flat row, and a steep one.
Values rows_of_logits(int vocabulary) {
  Values logits = random_values(4, vocabulary, 1, DType::Float32, 9);
  for (int token = 0; token < vocabulary; ++token) {
    logits.at(1, token) = static_cast<float>(static_cast<int>(logits.at(1, token)));
    logits.at(2, token) = -2;
    logits.at(3, token) *= 300;
  }
  return logits;
}

using Choosing = testing::TestWithParam<int>;

// A back end may round a probability its own way. So its token must be the host's for a draw that is very near.
TEST_P(Choosing, FollowsTheHostsSamplerAloneAndInCompany) {
  constexpr int kDraws = 72;  // more than a GPU takes at once from the largest vocabulary
  constexpr double kSlack = 2e-6;
  const Values logits = rows_of_logits(GetParam());
  TestRank rank(setup_for(DType::Float32));
  const MatrixView view = rank.input(logits, DType::Float32);
  for (const auto& [name, sampling] : kSamplings) {
    const auto row_of = [&](int row) { return std::span(&logits.at(row, 0), logits.columns); };
    const std::vector<TokenId> likeliest = likeliest_tokens(row_of(0), 3);
    const std::vector<TokenId> seen{likeliest[0], 1, likeliest[1], likeliest[1], 2};
    std::vector<TokenChoice> choices;
    for (int index = 0; index < kDraws; ++index) {
      const double draw = index < 4 ? 0 : index < 8 ? 1 - 0x1p-53 : random_draw(1, 0, index);
      choices.push_back({index % 4, &sampling, seen, 2, std::span(likeliest).first(index % 3), draw});
    }
    const std::vector<ChosenToken> chosen = rank.backend().choose_tokens(view, choices);
    ASSERT_EQ(chosen.size(), choices.size());
    for (int index = 0; index < kDraws; ++index) {
      SCOPED_TRACE(name + ", draw " + std::to_string(index));
      const TokenChoice& choice = choices[index];
      const auto on_host = [&](double draw) {
        return choose_token(row_of(choice.row), sampling, seen, choice.forbidden, std::clamp(draw, 0.0, 1.0), 2);
      };
      const TokenId token = chosen[index].token;
      ASSERT_TRUE(token >= on_host(choice.draw - kSlack) && token <= on_host(choice.draw + kSlack))
          << token << ", where the host has " << on_host(choice.draw);
      EXPECT_EQ(std::ranges::count(choice.forbidden, token), 0);
      EXPECT_EQ(chosen[index].logit, logits.at(choice.row, token));
      EXPECT_EQ(rank.backend().choose_tokens(view, {&choice, 1}).at(0).token, token);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Vocabulary, Choosing, testing::Values(5, 1003, 128257));

}  // namespace
}  // namespace lockstep::test
