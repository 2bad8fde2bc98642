#include <algorithm>
#include <map>

#include "tests/kernels/test_rank.h"

namespace lockstep::test {
namespace {

const std::map<std::string, Sampling> kSamplings{
    {"greedy with penalties", {.repetition_penalty = 1.3}},
    {"plain", {.temperature = 1}},
    {"cold", {.temperature = 1e-6, .top_p = 0.5}},
    {"hot, top-k", {.temperature = 1e30, .top_k = 7}},
    {"top-k 1", {.temperature = 1, .top_k = 1}},
    {"top-p 0", {.temperature = 1, .top_p = 0}},
    {"top-p", {.temperature = 0.7, .top_p = 0.9, .repetition_penalty = 1.1}},
    {"min-p", {.temperature = 1, .min_p = 0.3}},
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
    const std::vector<ChosenToken> top = top_logits(row_of(0), 3);
    LogitEdits edits{.penalized = {top[0].token, top[1].token}};
    std::ranges::sort(edits.penalized);
    edits.penalized.push_back(logits.columns);
    edits.shift(top[1].token, -0.75);
    edits.shift(3, 5);
    edits.shift(4, -100);
    edits.shift(logits.columns, 1000);
    std::vector<TokenChoice> choices;
    for (int index = 0; index < kDraws; ++index) {
      const double draw = index < 4 ? 0 : index < 8 ? 1 - 0x1p-53 : random_draw(1, 0, index);
      choices.push_back({index % 4, &sampling, edits, draw});
      for (int place = 0; place < index % 3; ++place) choices.back().edits.ban(top[place].token);
    }
    const std::vector<ChosenToken> chosen = rank.backend().choose_tokens(view, choices);
    ASSERT_EQ(chosen.size(), choices.size());
    for (int index = 0; index < kDraws; ++index) {
      SCOPED_TRACE(name + ", draw " + std::to_string(index));
      const TokenChoice& choice = choices[index];
      const auto on_host = [&](double draw) {
        return choose_token(row_of(choice.row), sampling, choice.edits, std::clamp(draw, 0.0, 1.0));
      };
      const TokenId token = chosen[index].token;
      ASSERT_TRUE(token >= on_host(choice.draw - kSlack) && token <= on_host(choice.draw + kSlack))
          << token << ", where the host has " << on_host(choice.draw);
      for (int place = 0; place < index % 3; ++place) EXPECT_NE(token, top[place].token);
      EXPECT_EQ(chosen[index].logit, logits.at(choice.row, token));
      EXPECT_EQ(rank.backend().choose_tokens(view, {&choice, 1}).at(0).token, token);
    }
  }
}

TEST_P(Choosing, AMaskIsABanOnAllThatItLeavesOut) {
  const Values logits = rows_of_logits(GetParam());
  TestRank rank(setup_for(DType::Float32));
  const MatrixView view = rank.input(logits, DType::Float32);
  for (const int one_in : {2, 37, GetParam()}) {
    const int words = (logits.columns + kMaskWordTokens - 1) / kMaskWordTokens;
    const std::span mask(static_cast<uint32_t*>(rank.backend().allocate_host(int64_t{4} * words)), words);
    std::ranges::fill(mask, 0);
    LogitEdits bans;
    for (TokenId token = 0; token < logits.columns; ++token) {
      if ((logits.columns - 1 - token) % one_in == 0) {
        mask[token / kMaskWordTokens] |= 1U << token % kMaskWordTokens;
      } else {
        bans.ban(token);
      }
    }
    for (const auto& [name, sampling] : kSamplings) {
      std::vector<TokenChoice> choices;
      for (int row = 0; row < logits.rows; ++row) {
        choices.push_back({row, &sampling, {.mask = mask}, random_draw(1, 0, row)});
        choices.push_back({row, &sampling, bans, random_draw(1, 0, row)});
      }
      const std::vector<ChosenToken> chosen = rank.backend().choose_tokens(view, choices);
      for (size_t index = 0; index < choices.size(); index += 2) {
        EXPECT_EQ(chosen.at(index), chosen.at(index + 1)) << name;
        EXPECT_TRUE(allows(mask, chosen[index].token)) << name;
      }
    }
  }
}

TEST_P(Choosing, FindsTheTopLogitsOfARowWithoutItsPadding) {
  Values logits = rows_of_logits(GetParam());
  // Neighbours in rank that one GPU thread holds, zeros of both signs, and a winner that is cut off.
  for (int token = 1; token < logits.columns; token += 1024) logits.at(0, token) = 50 + static_cast<float>(token % 7);
  logits.at(2, 1) = -0.0F;
  logits.at(2, 2) = 0;
  logits.at(3, logits.columns - 1) = 1e30F;
  TestRank rank(setup_for(DType::Float32));
  MatrixView view = rank.input(logits, DType::Float32);
  --view.columns;
  const std::vector rows{3, 0, 2, 1, 0};
  for (const int count : {1, 20}) {
    const std::vector<std::vector<ChosenToken>> tops = rank.backend().top_logits(view, rows, count);
    ASSERT_EQ(tops.size(), rows.size());
    for (size_t index = 0; index < rows.size(); ++index) {
      std::vector<ChosenToken> sorted;
      for (int token = 0; token < view.columns; ++token) sorted.push_back({token, logits.at(rows[index], token)});
      std::ranges::sort(sorted, {}, [](ChosenToken each) { return std::pair(-each.logit, each.token); });
      sorted.resize(std::min(count, view.columns));
      EXPECT_EQ(tops[index], sorted) << "row " << rows[index];
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Vocabulary, Choosing, testing::Values(5, 1003, 128257));

}  // namespace
}  // namespace lockstep::test
