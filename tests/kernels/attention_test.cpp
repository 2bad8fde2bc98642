#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/core.h>

#include "engine/api/quantised_rows.h"
#include "tests/kernels/attention_bench.h"

// In every failure's message here, a row is a position, and a column is local head × head size + element.
namespace lockstep::test {
namespace {

const std::vector<Heads> kHeads{
    {.size = 16, .group = 1, .queries = {0, 3}, .rope = false, .context = 1030},
    {.size = 24, .group = 1, .queries = {1, 3}, .rope = false, .context = 270},
    {.size = 24, .group = 3, .queries = {2, 7}, .rope = true, .context = 70},
    {.size = 64, .group = 3, .queries = {0, 3}, .rope = true, .context = 1030},
    {.size = 64, .group = 20, .queries = {0, 20}, .rope = true, .context = 70},
    {.size = 16, .group = 20, .queries = {17, 40}, .rope = false, .context = 270},
    {.size = 80, .group = 1, .queries = {0, 2}, .rope = true, .context = 270},
    {.size = 128, .group = 4, .queries = {3, 9}, .rope = true, .context = 290},
    {.size = 128, .group = 4, .queries = {5, 6}, .rope = false, .context = 530},
    {.size = 256, .group = 4, .queries = {3, 5}, .rope = true, .context = 270},
    {.size = 16, .group = 1, .queries = {0, 2}, .rope = false, .context = 290, .window = 4},
    {.size = 32, .group = 1, .queries = {0, 1}, .rope = false, .context = 70, .window = 1},
    {.size = 32, .group = 2, .queries = {1, 3}, .rope = true, .context = 700, .window = 300},
    {.size = 40, .group = 1, .queries = {0, 2}, .rope = true, .context = 70, .rotated_neighbours = 12},
    {.size = 16, .group = 20, .queries = {17, 40}, .rope = true, .context = 70, .fp8_cache = true},
    {.size = 40,
     .group = 1,
     .queries = {0, 2},
     .rope = true,
     .context = 70,
     .rotated_neighbours = 12,
     .fp8_cache = true},
    {.size = 64, .group = 3, .queries = {0, 3}, .rope = true, .context = 700, .window = 300, .fp8_cache = true},
    {.size = 80, .group = 1, .queries = {1, 3}, .rope = false, .context = 270, .fp8_cache = true},
    {.size = 128, .group = 4, .queries = {3, 9}, .rope = true, .context = 290, .fp8_cache = true},
    {.size = 256, .group = 4, .queries = {3, 5}, .rope = true, .context = 270, .fp8_cache = true},
    {.size = 512, .group = 16, .queries = {6, 17}, .rope = true, .context = 70},
    {.size = 512, .group = 2, .queries = {0, 2}, .rope = true, .context = 270},
    {.size = 512, .group = 2, .queries = {1, 3}, .rope = true, .context = 140, .fp8_cache = true},
    {.size = 64, .group = 8, .queries = {5, 10}, .rope = true, .context = 300, .window = 128, .has_sinks = true},
    {.size = 256, .group = 2, .queries = {0, 2}, .rope = false, .context = 270, .has_sinks = true},
    {.size = 22, .group = 2, .queries = {0, 2}, .rope = true, .context = 70},
    {.size = 136, .group = 9, .queries = {0, 9}, .rope = true, .context = 70, .rotated_neighbours = 40},
};

class Attend : public testing::TestWithParam<std::tuple<DType, Heads>> {
 protected:
  const DType type = std::get<0>(GetParam());
  const Heads heads = std::get<1>(GetParam());
  AttentionBench bench{type, heads};
};

TEST_P(Attend, MatchesTheReferenceWithTheSameBitsInAnyChunks) {
  const Values qkv = random_qkv(heads, heads.context, 1);
  const Reference expected = bench.reference(qkv);
  const Values whole = bench.run_alone(qkv, {heads.context});
  EXPECT_TRUE(Matches(whole, type, expected)) << "in one chunk";
  EXPECT_TRUE(bench.free_pages_untouched());

  const Values single = bench.run_alone(qkv, {1});
  ASSERT_TRUE(Matches(single, type, expected)) << "token by token; odd positions ran in a bucket";
  EXPECT_TRUE(SameBits(single, whole)) << "token by token; odd positions ran in a bucket";
  EXPECT_TRUE(bench.free_pages_untouched());

  EXPECT_TRUE(SameBits(bench.run_alone(qkv, {15, 1, 17, 2, 64, 3, 130, 31}), whole)) << "in uneven chunks";
  EXPECT_TRUE(SameBits(bench.run_alone(qkv, {64}), whole)) << "in chunks of 64";

  bench.start({qkv});
  while (bench.remaining(0) > 0 && !HasFatalFailure()) bench.step({{0, std::min(5, bench.remaining(0))}}, 8);
  EXPECT_TRUE(SameBits(bench.result(0), whole)) << "as chains of five";
}

// Sequences come, pause and go. So buckets are replayed with other sequences, and with rows that have become spare.
TEST_P(Attend, HasTheSameBitsInAnyBatch) {
  std::vector<Values> inputs;
  std::vector<Values> alone;
  for (const int length : {heads.context, heads.context * 2 / 3, 66, 33, 17, 16, 1}) {
    inputs.push_back(random_qkv(heads, length, inputs.size() + 1));
    alone.push_back(bench.run_alone(inputs.back(), {length}));
  }
  bench.start(inputs);
  std::mt19937 random(heads.size);
  const auto unfinished = [&] {
    std::vector<int> sequences;
    for (int sequence = 0; sequence < AttentionBench::kSequences; ++sequence) {
      if (bench.remaining(sequence) > 0) sequences.push_back(sequence);
    }
    std::ranges::shuffle(sequences, random);
    return sequences;
  };
  for (int step = 0; !unfinished().empty() && !HasFatalFailure(); ++step) {
    const bool decoding = step % 4 != 0;
    std::vector<AttentionBench::Piece> pieces;
    for (const int sequence : unfinished()) {
      if (!pieces.empty() && random() % 4 == 0) continue;
      const int chunk = decoding || random() % 2 == 0 ? 1 : 1 + static_cast<int>(random() % (sequence < 2 ? 120 : 6));
      pieces.push_back({sequence, std::min(chunk, bench.remaining(sequence))});
    }
    bench.step(pieces, decoding ? bucket_for(static_cast<int>(pieces.size()), 8) : 0);
  }
  for (int sequence = 0; sequence < AttentionBench::kSequences; ++sequence) {
    EXPECT_TRUE(SameBits(bench.result(sequence), alone[sequence])) << "sequence " << sequence;
  }
  EXPECT_TRUE(bench.free_pages_untouched());
}

INSTANTIATE_TEST_SUITE_P(All, Attend, testing::Combine(kAllTypes, testing::ValuesIn(kHeads)), [](const auto& test) {
  const Heads& heads = std::get<1>(test.param);
  return fmt::format("{}_size{}_group{}_heads{}to{}_context{}{}{}", to_string(std::get<0>(test.param)), heads.size,
                     heads.group, heads.queries.begin, heads.queries.end, heads.context, heads.rope ? "_rotary" : "",
                     heads.fp8_cache ? "_fp8" : "");
});

using Attending = testing::TestWithParam<DType>;

// A long prefill, and then some decoding.
Values prefill_and_decode(DType type, const Heads& heads, int threads = 2) {
  AttentionBench bench(type, heads, threads);
  return bench.run_alone(random_qkv(heads, heads.context, 1), {heads.context - 4, 1, 1, 1, 1});
}

TEST_P(Attending, HasTheSameBitsInAnyRangeOfHeads) {
  for (const bool fp8_cache : {false, true}) {
    Heads heads{.size = 64, .group = 4, .queries = {0, 12}, .rope = true, .context = 270, .fp8_cache = fp8_cache};
    const Values all = prefill_and_decode(GetParam(), heads);
    for (const Range range : {Range{0, 1}, Range{1, 6}, Range{6, 12}, Range{12, 12}}) {
      heads.queries = range;
      EXPECT_TRUE(SameBits(prefill_and_decode(GetParam(), heads), all.sub_columns(range.scaled(heads.size))))
          << "heads " << range.begin << " to " << range.end << (fp8_cache ? " in fp8" : "");
    }
  }
}

TEST_P(Attending, HasTheSameBitsWithAnyThreadsAndInstructionSet) {
  for (const bool fp8_cache : {false, true}) {
    const Heads heads{.size = 80, .group = 3, .queries = {1, 9}, .rope = true, .context = 300, .fp8_cache = fp8_cache};
    const Values expected = prefill_and_decode(GetParam(), heads);
    for_each_variant(
        [&](int threads) { EXPECT_TRUE(SameBits(prefill_and_decode(GetParam(), heads, threads), expected)); });
  }
}

// Each score is 128 × 64², eight times the largest float16.
TEST_P(Attending, SurvivesScoresBeyondFloat16) {
  const Heads heads{.size = 128, .queries = {0, 1}, .context = 300};
  AttentionBench bench(GetParam(), heads);
  bench.set_scale(1);
  const Values qkv(heads.context, 3 * heads.size, 64);
  const Bounded mean{64, 64 * (2 * unit_roundoff(GetParam()) + 0x1p-18)};
  const Reference expected{heads.size, std::vector(static_cast<size_t>(heads.context) * heads.size, mean)};
  EXPECT_TRUE(Matches(bench.run_alone(qkv, {heads.context - 2, 1, 1}), GetParam(), expected));
}

// Without a scale, as in GPT-Neo, scores lie hundreds apart, and the weights of whole spans underflow.
TEST_P(Attending, MatchesTheReferenceWithSteepScores) {
  const Heads heads{.size = 64, .queries = {0, 1}, .context = 530};
  AttentionBench bench(GetParam(), heads);
  bench.set_scale(16);
  const Values qkv = random_qkv(heads, heads.context, 1);
  const Values whole = bench.run_alone(qkv, {heads.context});
  EXPECT_TRUE(Matches(whole, GetParam(), bench.reference(qkv)));
  EXPECT_TRUE(SameBits(bench.run_alone(qkv, {1}), whole));
}

// A GPU rescales its sums only once scores have outgrown its softmax's shift. They climb at another rate for each
// query, so that this happens in some blocks and splits and not in others, and for only some of a warp's queries.
TEST_P(Attending, MatchesTheReferenceWithClimbingScores) {
  for (const int size : {128, 256}) {
    const Heads heads{.size = size, .group = 2, .queries = {0, 2}, .context = 600};
    AttentionBench bench(GetParam(), heads);
    bench.set_scale(0x1p-4F);
    Values qkv = random_qkv(heads, heads.context, 1);
    for (int row = 0; row < heads.context; ++row) {
      qkv.at(row, 0) = static_cast<float>(row % 13);
      qkv.at(row, size) = static_cast<float>(row % 3);
      qkv.at(row, 2 * size) = static_cast<float>(row) / 4;
    }
    const Values whole = bench.run_alone(qkv, {heads.context});
    EXPECT_TRUE(Matches(whole, GetParam(), bench.reference(qkv))) << "heads of " << size;
    EXPECT_TRUE(SameBits(bench.run_alone(qkv, {1}), whole)) << "heads of " << size;
  }
}

TEST_P(Attending, KeepsNaNInItsOwnSequence) {
  const Heads heads{.size = 24, .group = 3, .queries = {0, 3}, .rope = true, .context = 40};
  AttentionBench bench(GetParam(), heads);
  const Values healthy = random_qkv(heads, 21, 1);
  const Values expected = bench.run_alone(healthy, {21});
  Values sick = healthy;
  sick.at(3, 3 * heads.size) = NAN;  // In a key.
  bench.start({sick, healthy, sick});
  bench.step({{0, 20}, {1, 20}, {2, 20}});
  bench.step({{0, 1}, {1, 1}, {2, 1}}, 4);
  EXPECT_TRUE(SameBits(bench.result(1), expected));
  EXPECT_TRUE(std::isnan(bench.result(0).at(19, 0))) << "Prefill hid a NaN.";
  EXPECT_TRUE(std::isnan(bench.result(0).at(20, 0))) << "Decode hid a NaN.";
}

// With a window of one, a token's result is its value as the cache holds it.
TEST_P(Attending, RoundsAnFp8CacheToTheNearestEvenCodeAtEveryScale) {
  constexpr int kCodes = 127;  // From 0 to 448.
  constexpr int kScales = 23;  // From 2^-15 to 2^7.
  const Heads heads{.size = 128, .queries = {0, 1}, .context = 4 * kScales, .window = 1, .fp8_cache = true};
  Values qkv(heads.context, 3 * heads.size);
  Values expected(heads.context, heads.size);
  for (int row = 0; row < heads.context; ++row) {
    const auto number = [&](int code) {
      const float magnitude = std::ldexp(value_of(Code::E4M3, static_cast<int8_t>(code)), row / 4 - 15);
      return row / 4 % 2 == 0 ? magnitude : -magnitude;
    };
    for (int code = 0; code < kCodes; ++code) {
      const int next = std::min(code + 1, kCodes - 1);
      const float tie = (number(code) + number(next)) / 2;
      const std::array<std::pair<float, int>, 4> cases{{{number(code), code},
                                                        {std::nextafter(tie, number(code)), code},
                                                        {tie, code % 2 == 0 ? code : next},
                                                        {std::nextafter(tie, number(next)), next}}};
      qkv.at(row, 2 * heads.size + code) = cases[row % 4].first;
      expected.at(row, code) = number(cases[row % 4].second) + 0.0F;
    }
  }
  AttentionBench bench(GetParam(), heads);
  EXPECT_TRUE(SameBits(bench.run_alone(qkv, {heads.context}), expected));
  EXPECT_TRUE(SameBits(bench.run_alone(qkv, {1}), expected));
}

// Neighbouring tokens differ in size, keys pass 448, and a GPU has so many heads that it streams them through a ring.
TEST_P(Attending, GivesFromAnFp8CacheTheBitsOfAFullOneThatHoldsTheSameNumbers) {
  for (const int size : {24, 80, 128, 256}) {
    Heads heads{.size = size, .queries = {0, on_cpu() ? 2 : 24}, .context = 270};
    Values qkv = random_qkv(heads, heads.context, 1);
    Values rounded = qkv;
    for (int head = heads.queries.end; head < 3 * heads.queries.end; ++head) {
      Values part = qkv.sub_columns(Range{head, head + 1}.scaled(size));
      for (int row = 0; row < part.rows; ++row) {
        for (int i = 0; i < size; ++i) part.at(row, i) = std::ldexp(part.at(row, i), 11 - (row + head) % 7 * (row % 5));
      }
      qkv.paste(part, 0, head * size);
      rounded.paste(selftest::rounded_to_fp8(part), 0, head * size);
    }
    const auto attend = [&](const Values& input) {
      AttentionBench bench(GetParam(), heads);
      bench.set_scale(0x1p-14F);
      bench.start({input});
      bench.step({{0, 250}});
      while (bench.remaining(0) > 0 && !HasFatalFailure()) bench.step({{0, 1}}, bench.remaining(0) % 2 == 0 ? 1 : 8);
      return bench.result(0);
    };
    const Values expected = attend(rounded);
    heads.fp8_cache = true;
    EXPECT_TRUE(SameBits(attend(qkv), expected)) << "heads of " << size;
  }
}

TEST_P(Attending, TurnsWhatAnFp8CacheCannotHoldIntoNaN) {
  const Heads heads{.size = 24, .queries = {0, 1}, .context = 21, .fp8_cache = true};
  AttentionBench bench(GetParam(), heads);
  for (const float number : {-57344.0F, 57345.0F, -INFINITY, NAN}) {
    for (const int column : {heads.size + 5, 2 * heads.size + 5}) {  // In a key, and in a value.
      Values qkv = random_qkv(heads, heads.context, 1);
      qkv.at(3, column) = number;
      for (const int chunk : {1, heads.context}) {
        EXPECT_EQ(std::isnan(bench.run_alone(qkv, {chunk}).at(20, 5)), number != -57344)
            << number << " in column " << column << ", in chunks of " << chunk;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, Attending, kAllTypes, type_name);

}  // namespace
}  // namespace lockstep::test
