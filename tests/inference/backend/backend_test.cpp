#include <gtest/gtest.h>

#include "engine/api/drill.h"
#include "engine/diagnosis/recorder/recorder.h"
#include "engine/diagnosis/recorder/recorder_pace.h"
#include "tests/support/errors.h"

namespace lockstep {
namespace {

TEST(Site, NamesRoundTripAndNothingElseParses) {
  for (const char* name : {"embedding", "stage.2.input", "layer.0.attention.heads", "layer.12.attention.output",
                           "layer.3.mlp.hidden", "layer.79.mlp.output", "logits"}) {
    EXPECT_EQ(to_string(parse_site(name).value_or(Site{SiteKind::MlpHidden, 999})), name);
  }
  for (const char* name : {"", "layer.-1.mlp.output", "layer.mlp.output", "logits1", "layer.99999999999.mlp.output"}) {
    EXPECT_FALSE(parse_site(name)) << name;
  }
  EXPECT_EQ(describe({SiteKind::MlpOutput, 12}), "layer 12, MLP output");
}

TEST(Drill, ReadsItsPartsInAnyOrder) {
  const Drill drill = parse_drill("fault=crash, site=layer.1.mlp.output, step=3, rank=2");
  EXPECT_EQ(drill.rank, 2);
  EXPECT_EQ(drill.step, 3);
  EXPECT_EQ(drill.site, (Site{SiteKind::MlpOutput, 1}));
  EXPECT_EQ(drill.fault, DrillFault::Crash);
}

TEST(Drill, ARefusalNamesThePart) {
  const auto expect_refused = [](const char* specification, const char* cause) {
    EXPECT_THAT([&] { parse_drill(specification); }, test::FailsWith(ErrorKind::BadInput, cause));
  };
  expect_refused("rank=1,step=3,fault=stall", "has no site");
  expect_refused("rank=-1,step=3,site=logits,fault=stall", "rank must be a whole number");
  expect_refused("rank=1,step=3,site=mlp,fault=stall", "no site 'mlp'");
  expect_refused("rank=1,step=3,site=logits,fault=melt", "no drill 'melt'");
  expect_refused("rank=1,rank=2", "rank twice");
  expect_refused("host=a", "'host=a' is no part");
}

constexpr int kSites = 7;

void announce_step(Recorder& recorder, int64_t step) {
  std::vector<Record> records(kSites);
  for (int i = 0; i < kSites; ++i) records[i] = {.collective = step * kSites + i, .step = step};
  recorder.announce(records);
}

void pass(Recorder& recorder, int count) {
  for (int i = 0; i < count; ++i) {
    recorder.mark_entered(i);
    recorder.mark_left(i);
  }
}

TEST(Recorder, ShowsWhereARankStandsEvenAfterItIsGone) {
  const Recorder reader;
  EXPECT_TRUE(reader.snapshot(8).records.empty());
  {
    Recorder writer(UniqueFd(::dup(reader.descriptor())));
    for (int step = 0; step < 1000; ++step) {  // around the ring, and more
      announce_step(writer, step);
      pass(writer, kSites);
    }
    EXPECT_EQ(reader.snapshot(8).records.back().collective, 6999);
    announce_step(writer, 1000);
    pass(writer, 2);
    EXPECT_EQ(reader.snapshot(8).records.back().entered_ns, 0);
    writer.mark_entered(2);
  }
  const std::vector<Record> records = reader.snapshot(8).records;
  ASSERT_EQ(records.size(), 8);
  EXPECT_EQ(records.front().collective, 6995);
  EXPECT_EQ(records.back().collective, 7002);
  EXPECT_NE(records.back().entered_ns, 0);
  EXPECT_EQ(records.back().left_ns, 0);
}

TEST(Recorder, NaNFailsNoJobButAFailedCheckSticks) {
  Recorder recorder;
  announce_step(recorder, 0);
  recorder.mark_result(3, 0, check_word(CheckKind::NonFinite, 1));
  recorder.mark_result(4, 0, check_word(CheckKind::NonFinite, 0));
  EXPECT_TRUE(recorder.conclude_step());
  EXPECT_EQ(recorder.snapshot(1).nonfinite.value_or(Record{}).collective, 3);
  EXPECT_FALSE(recorder.snapshot(1).fault);

  announce_step(recorder, 1);
  recorder.mark_result(2, 0, check_word(CheckKind::Diverged, 5));
  EXPECT_EQ(recorder.snapshot(1).fault.value_or(Record{}).collective, kSites + 2) << "seen before the step ends";
  EXPECT_FALSE(recorder.conclude_step());

  announce_step(recorder, 2);
  EXPECT_FALSE(recorder.conclude_step());
  EXPECT_EQ(check_sender(recorder.snapshot(1).fault.value_or(Record{}).check), 5);
}

TEST(Recorder, ShowsASkippedCollectiveAndFailsItsStep) {
  for (const int skipped : {0, 3, kSites - 1}) {
    Recorder recorder;
    announce_step(recorder, 0);
    pass(recorder, skipped);
    EXPECT_FALSE(recorder.snapshot(1).skipped);
    if (skipped + 1 < kSites) {
      recorder.mark_entered(skipped + 1);
      const RecorderSnapshot hanging = recorder.snapshot(1);
      EXPECT_EQ(hanging.skipped.value_or(Record{-1}).collective, skipped);
      EXPECT_EQ(hanging.records.back().collective, skipped + 1);
    }
    EXPECT_FALSE(recorder.conclude_step());
    announce_step(recorder, 1);
    pass(recorder, kSites);
    EXPECT_FALSE(recorder.conclude_step());
    EXPECT_EQ(recorder.snapshot(1).skipped.value_or(Record{-1}).collective, skipped);
  }
}

// Steps of four layers on a device with a clock of its own. Collectives take 1 ms.
class Pacing : public testing::Test {
 protected:
  Pace run(double usual_gap, int late_index = -1, bool sets_up = false) {
    constexpr std::array kLayerSites{SiteKind::AttentionHeads, SiteKind::AttentionOutput, SiteKind::MlpHidden,
                                     SiteKind::MlpOutput};
    constexpr uint64_t kDeviceAhead = 1'000'000'000'000;
    keeper_.begin_step(now_ns_);
    if (sets_up) keeper_.excuse_step();
    std::vector<Record> records(18);
    for (int index = 0; index < std::ssize(records); ++index) {
      Site site{index == 0 ? SiteKind::Embedding : SiteKind::Logits};
      if (index > 0 && index < 17) site = {kLayerSites.at((index - 1) % 4), (index - 1) / 4};
      now_ns_ += static_cast<uint64_t>((usual_gap + (index == late_index ? 0.25 : 0)) * 1e9);
      records[index] = {.step = step_, .site = site, .entered_ns = kDeviceAhead + now_ns_};
      records[index].left_ns = kDeviceAhead + (now_ns_ += 1'000'000);
    }
    ++step_;
    return keeper_.end_step(records, now_ns_);
  }

 private:
  PaceKeeper keeper_;
  uint64_t now_ns_ = 0;
  int64_t step_ = 0;
};

TEST_F(Pacing, NoticesOneSiteThatIsLateStepAfterStep) {
  int64_t first = 0;
  for (const auto& [index, site] : {std::pair(0, "embedding"), {8, "layer.1.mlp.output"}, {17, "logits"}}) {
    EXPECT_FALSE(run(0.001, index).lingering);
    EXPECT_FALSE(run(0.001, index).lingering);
    const Lingering late = run(0.001, index).lingering.value_or(Lingering{});
    EXPECT_EQ(to_string(late.first.site), site);
    EXPECT_EQ(late.first.step, first);
    EXPECT_NEAR(late.seconds, 0.251, 1e-6);
    EXPECT_FALSE(run(0.001).lingering);
    first += 4;
  }
}

TEST_F(Pacing, PassesOverHeavyStepsStrayDelaysAndSetUp) {
  for (int step = 0; step < 5; ++step) EXPECT_FALSE(run(2).lingering);
  for (int step = 0; step < 5; ++step) EXPECT_FALSE(run(0.001, step).lingering);
  for (int step = 0; step < 5; ++step) EXPECT_FALSE(run(0.001, 0, true).lingering);
  for (int step = 16; step < Pace::kWindowSteps; ++step) EXPECT_EQ(run(0.002).window_end, 0);
  const Pace pace = run(0.002);
  EXPECT_EQ(pace.window_end, Pace::kWindowSteps);
  EXPECT_NEAR(pace.working_seconds, 0.036, 1e-6);
  EXPECT_NEAR(pace.waiting_seconds, 0.018, 1e-6);
}

}  // namespace
}  // namespace lockstep
