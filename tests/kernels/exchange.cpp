#include "tests/kernels/exchange.h"

#include <array>
#include <random>

namespace lockstep::test {
namespace {

constexpr int kMostRows = 300;

}  // namespace

Exchange::Exchange(TestRank& rank, DType type, const std::vector<Range>& slices, std::vector<Range> vocabularies,
                   int tp_rank)
    : rank_(rank),
      type_(type),
      vocabularies_(std::move(vocabularies)),
      tp_rank_(tp_rank),
      candidates_{type, std::vector(slices.size(), Range{0, kColumns})},
      split_{type, slices},
      own_table_(rank.input(table_.sub_rows(vocabularies_[tp_rank]), type)),
      norm_{NormKind::Layer, kEpsilon, rank.input(norm_weight_, DType::Float32),
            rank.input(norm_bias_, DType::Float32)},
      whole_(rank.output(kMostRows, kColumns, type)),
      hidden_(rank.output(kMostRows, kColumns, DType::Float32)),
      normed_(rank.output(kMostRows, kColumns, type)),
      normed_apart_(rank.output(kMostRows, kColumns, type)) {
  for (const GatherLayout* layout : {&candidates_, &split_, &split_, &split_}) {
    slots_.push_back(rank.backend().allocate(layout->bytes(kMostRows)));
  }
}

Exchange::Tensors Exchange::draw(Batch& batch) const {
  const int rows = batch.live_rows();
  Tensors tensors{Values(rows, kColumns), random_values(rows, kColumns, 10 + 2 * batch.step, type_),
                  random_values(rows, kColumns, 11 + 2 * batch.step, type_)};
  std::mt19937 random(batch.step);
  int row = 0;
  for (SequenceChunk& chunk : batch.chunks) {
    for (TokenId& token : chunk.tokens) {
      token = static_cast<TokenId>(random() % kTokens);
      tensors.embedded.paste(table_.sub_rows({token, token + 1}), row++);
    }
  }
  return tensors;
}

Exchange::Outcome Exchange::run(const Batch& batch, const Tensors& tensors) {
  const int rows = batch.rows();
  const Gather candidates{&candidates_, slots_[0], rows, tp_rank_};
  const Gather wide{&split_, slots_[1], rows, tp_rank_};
  const Gather first_update{&split_, slots_[2], rows, tp_rank_};
  const Gather second_update{&split_, slots_[3], rows, tp_rank_};
  const Range slice = split_.slices[tp_rank_];
  rank_.write(wide.own_slot(), with_spare_rows(tensors.wide.sub_columns(slice), rows));
  for (const Gather& update : {first_update, second_update}) {
    rank_.write(update.own_slot(), with_spare_rows(tensors.update.sub_columns(slice), rows));
  }

  const MatrixView whole = rank_.wiped(whole_, rows);
  const MatrixView hidden = rank_.wiped(hidden_, rows);
  const MatrixView normed = rank_.wiped(normed_, rows);
  const MatrixView normed_apart = rank_.wiped(normed_apart_, rows);
  const MatrixView completed = split_.ranks() == 1 ? wide.own_slot() : whole;
  const auto records = rank_.run(batch, kSites, [&](Operations& operations, Communicator& communicator) {
    operations.embed(candidates.own_slot(), {own_table_}, vocabularies_[tp_rank_], 1);
    communicator.gather_and_select(candidates, kSites[0], vocabularies_, hidden);
    EXPECT_EQ(communicator.gather(wide, kSites[1], whole).data, completed.data);
    communicator.gather_and_add(first_update, kSites[2], {hidden});
    communicator.gather_and_add(second_update, kSites[3], {hidden, &norm_, normed});
    operations.normalize(normed_apart, hidden, norm_);
  });
  const Range live{0, batch.live_rows()};
  return {(split_.ranks() == 1 ? rank_.read(completed) : rank_.collect(completed)).sub_rows(live),
          rank_.collect(hidden).sub_rows(live), rank_.collect(normed).sub_rows(live),
          rank_.collect(normed_apart).sub_rows(live), records};
}

void Exchange::expect_sound(const Outcome& outcome, const Tensors& tensors) const {
  Values hidden = tensors.embedded;
  for (size_t i = 0; i < hidden.elements.size(); ++i) {
    hidden.elements[i] = hidden.elements[i] + tensors.update.elements[i] + tensors.update.elements[i];
  }
  EXPECT_TRUE(SameBits(outcome.wide, tensors.wide));
  EXPECT_TRUE(SameBits(outcome.hidden, hidden));
  EXPECT_TRUE(
      Matches(outcome.normed, type_, normalize_reference(hidden, norm_.kind, kEpsilon, norm_weight_, norm_bias_)));
  EXPECT_TRUE(SameBits(outcome.normed, outcome.normed_apart)) << "The norm after a gather differs from normalize().";

  const std::array gathered{&tensors.embedded, &tensors.wide, &tensors.update, &tensors.update};
  uint64_t previous_mark = 1;
  for (size_t index = 0; index < gathered.size(); ++index) {
    SCOPED_TRACE(to_string(kSites[index]));
    const Record& record = outcome.records[index];
    EXPECT_EQ(record.digest, gathered[index]->digest(type_));
    EXPECT_EQ(record.check, 0U);
    EXPECT_GE(record.entered_ns, previous_mark);
    EXPECT_GE(record.left_ns, record.entered_ns);
    previous_mark = record.left_ns;
  }
}

}  // namespace lockstep::test
