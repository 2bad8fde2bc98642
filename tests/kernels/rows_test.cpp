#include <algorithm>
#include <cmath>
#include <functional>

#include <fmt/core.h>

#include "engine/inference/backend/random_weight.h"
#include "tests/kernels/test_rank.h"

namespace lockstep::test {
namespace {

using Rows = testing::TestWithParam<DType>;

// Rows of tokens 3 40 41 | 99 | 40 0 70, at positions 0 1 2 | 37 | 14 15 16.
Batch mixed_batch() { return {.chunks = {{0, {3, 40, 41}, {0}}, {37, {99}, {1, 2, 3}}, {14, {40, 0, 70}, {4, 5}}}}; }

Values pick_rows(const Values& table, const std::vector<int>& rows) {
  Values picked(static_cast<int>(rows.size()), table.columns);
  for (int row = 0; row < picked.rows; ++row) {
    if (rows[row] >= 0) picked.paste(table.sub_rows({rows[row], rows[row] + 1}), row);
  }
  return picked;
}

TEST(Memory, IsZeroedAndAligned) {
  TestRank rank(setup_for(DType::Float32));
  for (const int64_t size : {1, 1000, 3 << 20}) {
    void* memory = rank.backend().allocate(size);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(memory) % 256, 0U);
    std::string bytes(size, 'x');
    rank.backend().download(bytes.data(), memory, size);
    EXPECT_EQ(bytes.find_first_not_of('\0'), std::string::npos);
  }
}

TEST_P(Rows, FillRandomIsRandomWeight) {
  TestRank rank(setup_for(GetParam()));
  // The small spread reaches float16's subnormal numbers, and the large one its infinity.
  for (const auto& [centre, spread] : {std::pair{0.0F, 0.02F}, {1.0F, 0.1F}, {0.0F, 1e-5F}, {0.0F, 7e4F}}) {
    const MatrixView out = rank.output(70, 1001, GetParam());
    rank.backend().fill_random(out, 0xFEDCBA9876543210, 48, centre, spread);
    Values expected(out.rows, out.columns);
    for (int row = 0; row < out.rows; ++row) {
      for (int column = 0; column < out.columns; ++column) {
        expected.at(row, column) = random_weight(0xFEDCBA9876543210, 48 + row, column, centre, spread);
      }
    }
    EXPECT_TRUE(SameBits(rank.collect(out), expected.rounded(GetParam()))) << centre << " ± " << spread;
  }
}

TEST_P(Rows, EmbedCopiesOwnTokensAndZeroesTheRest) {
  TestRank rank(setup_for(GetParam()));
  const Values table = random_values(100, 1100, 1, GetParam());
  const std::vector<std::pair<Range, std::vector<int>>> cases{{{0, 100}, {3, 40, 41, 99, 40, 0, 70}},
                                                              {{41, 99}, {-1, -1, 41, -1, -1, -1, 70}},
                                                              {{100, 100}, std::vector(7, -1)}};
  for (const auto& [range, rows] : cases) {
    const Range vocabulary = range;
    const MatrixView own = rank.input(table.sub_rows(vocabulary), GetParam());
    const MatrixView out = rank.output(7, table.columns, GetParam());
    rank.run(mixed_batch(), [&](Operations& operations) { operations.embed(out, {own}, vocabulary, 1); });
    EXPECT_TRUE(SameBits(rank.collect(out), pick_rows(table, rows))) << "tokens from " << vocabulary.begin;
  }
}

TEST_P(Rows, EmbedScalesBeforeItRounds) {
  TestRank rank(setup_for(GetParam()));
  Values table = random_values(100, 1100, 1, GetParam());
  const MatrixView own = rank.input(table, GetParam());
  const MatrixView out = rank.output(7, table.columns, GetParam());
  rank.run(mixed_batch(), [&](Operations& operations) { operations.embed(out, {own}, {0, 100}, 12.3F); });
  for (float& value : table.elements) value *= 12.3F;
  const MatrixView rounded = rank.output(7, table.columns, GetParam());
  rank.write(rounded, pick_rows(table, {3, 40, 41, 99, 40, 0, 70}));
  EXPECT_TRUE(SameBits(rank.collect(out), rank.collect(rounded)));
}

TEST_P(Rows, AddPositionsAddsEachTokensOwn) {
  TestRank rank(setup_for(GetParam()));
  const Values table = random_values(40, 1100, 1, GetParam());
  Values expected = random_values(7, table.columns, 2, DType::Float32);
  const MatrixView positions = rank.input(table, GetParam());
  const MatrixView hidden = rank.output(7, table.columns, DType::Float32);
  rank.write(hidden, expected);
  rank.run(mixed_batch(), [&](Operations& operations) { operations.add_positions(hidden, positions); });
  const Values added = pick_rows(table, {0, 1, 2, 37, 14, 15, 16});
  std::ranges::transform(expected.elements, added.elements, expected.elements.begin(), std::plus());
  EXPECT_TRUE(SameBits(rank.collect(hidden), expected));
}

TEST_P(Rows, SelectLastRowsTakesOneForEachSegment) {
  TestRank rank(setup_for(GetParam()));
  const Values values = random_values(7, 1100, 1, GetParam());
  const MatrixView in = rank.input(values, GetParam());
  const MatrixView out = rank.output(3, values.columns, GetParam());
  rank.run(mixed_batch(), [&](Operations& operations) { operations.select_last_rows(out, in); });
  EXPECT_TRUE(SameBits(rank.collect(out), pick_rows(values, {2, 3, 6})));
}

TEST_P(Rows, SelectLastRowsTakesAllThatAChunkAsksFor) {
  TestRank rank(setup_for(GetParam()));
  const Values values = random_values(7, 1100, 1, GetParam());
  const MatrixView in = rank.input(values, GetParam());
  const MatrixView out = rank.output(6, values.columns, GetParam());
  Batch batch = mixed_batch();
  batch.chunks[0].logit_rows = 2;
  batch.chunks[2].logit_rows = 3;
  rank.run(batch, [&](Operations& operations) { operations.select_last_rows(out, in); });
  EXPECT_TRUE(SameBits(rank.collect(out), pick_rows(values, {1, 2, 3, 4, 5, 6})));
}

TEST_P(Rows, NormalizeMatchesTheReferenceWithTheSameBitsAnywhere) {
  for (const int columns : {8, 72, 577, 4096, 5122, 8200}) {
    // Beside plain rows: zeros, a mean that dwarfs the spread, squares beyond float16, and squares below epsilon.
    Values hidden = random_values(67, columns, 1, DType::Float32, 3);
    hidden.paste(Values(1, columns), 0);
    hidden.paste(random_values(1, columns, 2, DType::Float32, 1, 300), 1);
    hidden.paste(random_values(1, columns, 3, DType::Float32, 1e5F), 2);
    hidden.paste(random_values(1, columns, 4, DType::Float32, 1e-3F), 3);
    const Values weight = random_values(1, columns, 5, DType::Float32, 0.5F, 1);
    std::map<NormKind, Values> first;
    for_each_variant([&](int threads) {
      TestRank rank(setup_for(GetParam(), threads));
      for (const NormKind kind : {NormKind::Rms, NormKind::Layer}) {
        SCOPED_TRACE(fmt::format("{} norm of {} columns", kind == NormKind::Rms ? "RMS" : "layer", columns));
        const Values bias = kind == NormKind::Layer ? random_values(1, columns, 6, DType::Float32) : Values();
        const Norm norm{kind, 1e-5F, rank.input(weight, DType::Float32), rank.input(bias, DType::Float32)};
        const auto normalize = [&](const Values& rows) {
          const MatrixView in = rank.input(rows, DType::Float32);
          const MatrixView out = rank.output(rows.rows, columns, GetParam());
          rank.run(batch_of({rows.rows}), [&](Operations& operations) { operations.normalize(out, in, norm); });
          return rank.collect(out);
        };
        const Values all = normalize(hidden);
        EXPECT_TRUE(Matches(all, GetParam(), normalize_reference(hidden, kind, norm.epsilon, weight, bias)));
        EXPECT_TRUE(SameBits(all, first.try_emplace(kind, all).first->second));
        EXPECT_TRUE(SameBits(normalize(hidden.sub_rows({20, 21})), all.sub_rows({20, 21})));
      }
    });
  }
}

INSTANTIATE_TEST_SUITE_P(All, Rows, kAllTypes, type_name);

void expect_summary(const LogitSummary& summary, const Values& row) {
  const auto best = std::ranges::max_element(row.elements);
  double sum = 0;
  for (const double logit : row.elements) sum += std::exp(logit - *best);
  EXPECT_TRUE(summary.finite);
  EXPECT_EQ(summary.digest, row.digest(DType::Float32));
  EXPECT_EQ(summary.best_token, best - row.elements.begin());
  EXPECT_EQ(summary.best_logit, *best);
  EXPECT_NEAR(summary.log_sum_exp, *best + std::log(sum), 0x1p-18);
}

std::vector<LogitSummary> reduce_logits(const Values& logits, const Batch& batch, int threads = 2) {
  BackendSetup setup = setup_for(DType::BFloat16, threads);
  setup.limits.vocabulary = logits.columns;
  TestRank rank(setup);
  const MatrixView in = rank.input(with_spare_rows(logits, batch.logit_rows()), DType::Float32);
  rank.run(batch, [&](Operations& operations) { operations.reduce_logits(in); });
  return rank.backend().logit_summaries();
}

TEST(Summarize, MatchesTheReferenceWithTheSameBitsAnywhere) {
  for (const int columns : {5, 503, 2048, 2049, 50257}) {
    // Beside a plain row: all far below zero, ties for the best, and the best at the very end.
    Values logits = random_values(4, columns, 1, DType::Float32, 12);
    logits.paste(random_values(1, columns, 2, DType::Float32, 3, -200), 1);
    for (const int column : {columns / 3, columns / 3 + 1, columns / 2, columns - 1}) logits.at(2, column) = 13;
    logits.at(3, columns - 1) = 500;
    const std::vector<LogitSummary> summaries = reduce_logits(logits, batch_of({3, 1, 20, 1}));
    ASSERT_EQ(summaries.size(), 4U);
    for (int row = 0; row < 4; ++row) {
      SCOPED_TRACE(fmt::format("row {} of {} columns", row, columns));
      expect_summary(summaries[row], logits.sub_rows({row, row + 1}));
    }
    for_each_variant([&](int threads) {
      const std::vector<LogitSummary> again = reduce_logits(logits.sub_rows({0, 3}), batch_of({1, 1, 1}, 4), threads);
      ASSERT_EQ(again.size(), 3U);
      for (int row = 0; row < 3; ++row) EXPECT_EQ(again[row].log_sum_exp, summaries[row].log_sum_exp) << row;
    });
  }
}

TEST(Summarize, FindsNaNAndInfinityInTheirOwnRows) {
  Values logits = random_values(4, 5000, 1, DType::Float32);
  logits.at(0, 4999) = NAN;
  logits.at(1, 2048) = INFINITY;
  logits.at(3, 7) = -INFINITY;
  const std::vector<LogitSummary> summaries = reduce_logits(logits, batch_of({1, 1, 1, 1}));
  ASSERT_EQ(summaries.size(), 4U);
  expect_summary(summaries[2], logits.sub_rows({2, 3}));
  for (const int row : {0, 1, 3}) {
    EXPECT_FALSE(summaries[row].finite) << row;
    EXPECT_EQ(summaries[row].digest, logits.sub_rows({row, row + 1}).digest(DType::Float32)) << row;
  }
}

}  // namespace
}  // namespace lockstep::test
