#include <cmath>

#include <fmt/core.h>

#include "tests/kernels/exchange.h"

namespace lockstep::test {
namespace {

Exchange exchange_alone(TestRank& rank, DType type) {
  return {rank, type, {{0, Exchange::kColumns}}, {{0, Exchange::kTokens}}, 0};
}

BackendSetup setup_with_drill(DType type, const Drill& drill) {
  BackendSetup setup = setup_for(type);
  setup.drill = drill;
  return setup;
}

using OneRank = testing::TestWithParam<DType>;

TEST_P(OneRank, MarksAndDigestsEveryCollective) {
  TestRank rank(setup_for(GetParam()));
  Exchange exchange = exchange_alone(rank, GetParam());
  int step = 0;
  for (Batch batch : {batch_of({1}), batch_of({280, 1, 19}), batch_of({1, 1, 1}, 4), batch_of({1, 1, 1, 1}, 4),
                      batch_of({5}), batch_of({1, 1, 1}, 4), batch_of({1}, 1), batch_of({1}, 1)}) {
    SCOPED_TRACE(fmt::format("step {}: {} live rows, bucket {}", step, batch.live_rows(), batch.bucket));
    batch.step = step++;
    const Exchange::Tensors tensors = exchange.draw(batch);
    exchange.expect_sound(exchange.run(batch, tensors), tensors);
  }
}

TEST_P(OneRank, MarksTheRightRecordsWhereTheRingWrapsAround) {
  TestRank rank(setup_for(GetParam()));
  Exchange exchange = exchange_alone(rank, GetParam());
  for (int half = 0; half < 2; ++half) rank.recorder.announce(std::vector<Record>(kRecorderCapacity / 2 - 3));
  Batch batch = batch_of({1, 1}, 2);
  for (; batch.step < 3; ++batch.step) {
    const Exchange::Tensors tensors = exchange.draw(batch);
    exchange.expect_sound(exchange.run(batch, tensors), tensors);
  }
}

TEST_P(OneRank, FindsNaNAndInfinityOnlyInTheirStep) {
  TestRank rank(setup_for(GetParam()));
  Exchange exchange = exchange_alone(rank, GetParam());
  Batch batch = batch_of({1, 1, 1}, 4);
  const Exchange::Tensors clean = exchange.draw(batch);
  for (const float value : {NAN, INFINITY, -INFINITY}) {
    Exchange::Tensors tensors = clean;
    tensors.wide.at(2, Exchange::kColumns - 1) = value;
    std::vector<Record> records = exchange.run(batch, tensors).records;
    EXPECT_EQ(records[1].check, check_word(CheckKind::NonFinite, 0)) << value;
    EXPECT_EQ(records[1].digest, tensors.wide.digest(GetParam())) << value;
    EXPECT_EQ(records[2].check, 0U) << value;

    tensors = clean;
    tensors.update.at(1, 17) = value;
    records = exchange.run(batch, tensors).records;
    EXPECT_EQ(records[1].check, 0U) << value;
    EXPECT_EQ(records[2].check, check_word(CheckKind::NonFinite, 0)) << value;
    EXPECT_TRUE(rank.recorder.conclude_step()) << "NaN is no fault of the job.";
  }
  exchange.expect_sound(exchange.run(batch, clean), clean);
}

TEST_P(OneRank, ActsOnANaNDrillOnlyAtItsStepAndSite) {
  TestRank rank(setup_with_drill(GetParam(), {.step = 2, .site = Exchange::kSites[1], .fault = DrillFault::NaN}));
  Exchange exchange = exchange_alone(rank, GetParam());
  for (Batch batch = batch_of({1}, 1); batch.step < 4; ++batch.step) {
    SCOPED_TRACE(fmt::format("step {}", batch.step));
    const Exchange::Tensors tensors = exchange.draw(batch);
    const Exchange::Outcome outcome = exchange.run(batch, tensors);
    if (batch.step != 2) {
      exchange.expect_sound(outcome, tensors);
      continue;
    }
    EXPECT_TRUE(std::isnan(outcome.wide.at(0, 0)));
    EXPECT_EQ(outcome.records[0].check, 0U);
    EXPECT_EQ(outcome.records[1].check, check_word(CheckKind::NonFinite, 0));
    EXPECT_EQ(outcome.records[2].check, 0U);
  }
}

// A recorded step must take its tokens, positions and number of live rows from each batch, not from the first.
TEST_P(OneRank, ReplaysABucketWithTheBitsOfAPlainStep) {
  constexpr int kWidth = 72;
  constexpr int kTokens = 503;
  const DType type = GetParam();
  TestRank rank(setup_for(type));
  const Layer layer{.weight = random_values(kTokens, kWidth, 1, type)};
  const Linear head = rank.linear(layer, {0, kTokens}, type);
  const MatrixView positions = rank.input(random_values(kPageTokens, kWidth, 2, type), type);
  const Norm norm{NormKind::Rms, 1e-5F, rank.input(random_values(1, kWidth, 3, DType::Float32), DType::Float32)};
  const GatherLayout layout{type, {{0, kWidth}}};
  void* const slot = rank.backend().allocate(layout.bytes(8));
  const MatrixView hidden = rank.input(Values(8, kWidth), DType::Float32);
  const MatrixView normed = rank.input(Values(8, kWidth), type);
  const MatrixView last = rank.input(Values(8, kWidth), type);
  const MatrixView logits = rank.input(Values(8, kTokens), DType::Float32);
  const std::vector<Range> vocabularies{{0, kTokens}};

  const auto digests = [&](const Batch& batch) {
    const int rows = batch.rows();
    rank.run(batch, {Site{}}, [&](Operations& operations, Communicator& communicator) {
      const Gather candidates{&layout, slot, rows, 0};
      operations.embed(candidates.own_slot(), head.weight, vocabularies[0], 1);
      communicator.gather_and_select(candidates, Site{}, vocabularies, hidden.first_rows(rows));
      operations.add_positions(hidden.first_rows(rows), positions);
      operations.normalize(normed.first_rows(rows), hidden.first_rows(rows), norm);
      operations.select_last_rows(last.first_rows(rows), normed.first_rows(rows));
      operations.linear(logits.first_rows(rows), last.first_rows(rows), head);
      operations.reduce_logits(logits.first_rows(rows));
    });
    std::vector<uint64_t> result;
    for (const LogitSummary& summary : rank.backend().logit_summaries()) result.push_back(summary.digest);
    return result;
  };
  int count = 0;
  for (const int sequences : {5, 8, 6, 1, 3, 1, 7}) {
    Batch batch = batch_of(std::vector(sequences, 1), bucket_for(sequences, 8));
    for (SequenceChunk& chunk : batch.chunks) {
      chunk.first_position = ++count % kPageTokens;
      chunk.tokens = {count * 37 % kTokens};
    }
    const std::vector<uint64_t> replayed = digests(batch);
    batch.bucket = 0;
    EXPECT_EQ(replayed, digests(batch)) << sequences << " sequences";
    EXPECT_EQ(std::ssize(replayed), sequences);
  }
}

INSTANTIATE_TEST_SUITE_P(All, OneRank, kAllTypes, type_name);

}  // namespace
}  // namespace lockstep::test
