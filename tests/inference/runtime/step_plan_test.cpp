#include "engine/inference/runtime/step_plan.h"

#include <numeric>
#include <tuple>

#include <gtest/gtest.h>

#include "tests/support/errors.h"

namespace lockstep {
namespace {

using Pages = std::vector<int32_t>;

TEST(StepPlan, ArrivesWholeOrNotAtAll) {
  const std::vector<int32_t> sequences{7, 8};
  const Batch sent{0x1'8000'0001, {{17, {5}, {3, 0}}, {0, {1, 2}, {9}}}, 2, true};
  const std::string bytes = StepPlanCodec(1).encode(sent, sequences, TraceLevel::Tiles);
  const auto [batch, trace] = StepPlanCodec(1).decode(bytes).value_or(StepPlan{});
  EXPECT_TRUE(batch.chained);
  EXPECT_EQ(batch.step, 0x1'8000'0001);
  EXPECT_EQ(batch.chunks.at(0).pages, (Pages{3, 0}));
  EXPECT_EQ(StepPlanCodec(1).encode(batch, sequences, trace), bytes);
  EXPECT_FALSE(StepPlanCodec(1).decode(StepPlanCodec::encode_last()));
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string damaged = bytes;
    damaged[i] ^= 1;
    EXPECT_THAT([&] { StepPlanCodec(1).decode(damaged); }, test::FailsWith(ErrorKind::Fault, "damaged"));
    EXPECT_THAT([&] { StepPlanCodec(1).decode(bytes.substr(0, i)); }, test::FailsWith(ErrorKind::Fault, "damaged"));
  }
}

TEST(StepPlan, CarriesWindowPagesAndStates) {
  StepPlanCodec leader(1);
  StepPlanCodec follower(1);
  SequenceChunk sent{15, {5, 6}, {3, 0}, {7, 8}, 4, {{16, 2}, {17, 4}}};
  for (int step = 0; step < 2; ++step, sent.window_pages.back() = 1) {
    const std::string bytes = leader.encode({step, {sent}}, Pages{7}, TraceLevel::None);
    const SequenceChunk got = follower.decode(bytes).value_or(StepPlan{}).batch.chunks.at(0);
    EXPECT_EQ(std::tie(got.pages, got.window_pages, got.state, got.saves),
              std::tie(sent.pages, sent.window_pages, sent.state, sent.saves));
  }
}

TEST(StepPlan, CarriesOnlyTheChangesToAPageTable) {
  constexpr size_t kBytesWithOnePage = 88;
  StepPlanCodec leader(2);
  StepPlanCodec follower(2);
  Pages pages(2048);
  std::iota(pages.begin(), pages.end(), 0);
  const auto encode = [&](int64_t step) {
    return leader.encode({step, {{0, {1}, pages}}}, Pages{7}, TraceLevel::None);
  };
  const auto send = [&](int64_t step) {
    const std::string bytes = encode(step);
    EXPECT_EQ(follower.decode(bytes).value_or(StepPlan{}).batch.chunks.at(0).pages, pages);
    return bytes.size();
  };
  EXPECT_GT(send(0), 8192);
  pages.push_back(5000);
  EXPECT_EQ(send(2), kBytesWithOnePage);
  pages.resize(100);
  pages.back() = 6000;
  EXPECT_EQ(send(4), kBytesWithOnePage);
  EXPECT_GT(send(100), 400) << "both ends have forgotten it";

  pages[50] = 7000;
  encode(101);
  EXPECT_THAT([&] { follower.decode(encode(102)); }, test::FailsWith(ErrorKind::Fault, "damaged"));
}

}  // namespace
}  // namespace lockstep
