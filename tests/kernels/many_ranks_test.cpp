#include <array>
#include <csignal>
#include <latch>
#include <thread>

#include <fmt/core.h>
#include <unistd.h>

#include "engine/inference/backend/peer_lost.h"
#include "kernels/cpu/cpu.h"
#include "tests/kernels/exchange.h"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

constexpr DType kType = DType::BFloat16;
const std::vector<Range> kSlices{{0, 48}, {48, 48}, {48, Exchange::kColumns}};
const std::vector<Range> kVocabularies{{0, 32}, {32, Exchange::kTokens}, {Exchange::kTokens, Exchange::kTokens}};

/// Ranks are threads here, and talk over the loopback interface.
class ManyRanks : public testing::Test {
 protected:
  void SetUp() override {
    if (!on_cpu()) GTEST_SKIP() << "GPU ranks need a process each.";
  }

  void for_each_setup(const std::vector<Range>& stages, const std::function<void(BackendSetup)>& body) const {
    std::vector<std::jthread> threads;
    for (int rank = 0; rank < stages.back().end; ++rank) {
      BackendSetup setup = setup_for(kType);
      setup.topology = {rank, stages};
      if (drill && drill->rank == rank) setup.drill = drill;
      threads.emplace_back([&body, setup] {
        SCOPED_TRACE(fmt::format("rank {}", setup.topology.rank));
        EXPECT_NO_THROW(body(setup));
      });
    }
  }

  /// No rank hangs up before all are done.
  void run_job(const std::vector<Range>& stages, const std::function<void(TestRank&, int)>& body) {
    std::latch done(stages.back().end);
    for_each_setup(stages, [&](const BackendSetup& setup) {
      TestRank rank(setup);
      EXPECT_NO_THROW({
        rank.join(rendezvous);
        body(rank, setup.topology.rank);
      });
      done.arrive_and_wait();
    });
  }

  /// One step of an Exchange on three ranks. Returns each rank's records.
  std::array<std::vector<Record>, 3> run_step(const std::function<void(TestRank&, int)>& before = nullptr) {
    std::array<std::vector<Record>, 3> records;
    run_job({{0, 3}}, [&](TestRank& rank, int number) {
      if (before) before(rank, number);
      Exchange exchange(rank, kType, kSlices, kVocabularies, number);
      Batch batch = batch_of({2, 3});
      records[number] = exchange.run(batch, exchange.draw(batch)).records;
    });
    return records;
  }

  MemoryRendezvous rendezvous;
  std::optional<Drill> drill;
};

TEST_F(ManyRanks, GatherUnevenAndEmptySlices) {
  run_job({{0, 3}}, [](TestRank& rank, int number) {
    for (const DType type : {DType::Float32, DType::BFloat16, DType::Float16}) {
      Exchange exchange(rank, type, kSlices, kVocabularies, number);
      int step = 0;
      for (Batch batch : {batch_of({1}), batch_of({280, 1, 19}), batch_of({1, 1, 1}, 4), batch_of({1}, 1)}) {
        batch.step = step++;
        const Exchange::Tensors tensors = exchange.draw(batch);
        exchange.expect_sound(exchange.run(batch, tensors), tensors);
      }
    }
  });
}

TEST_F(ManyRanks, FindCorruptBytesAndThenTellEveryPeer) {
  drill = {.rank = 0, .site = Exchange::kSites[1], .fault = DrillFault::Corrupt};
  const auto records = run_step();
  EXPECT_EQ(records[0][1].check, check_word(CheckKind::Diverged, 2)) << "Rank 1's slice is empty.";
  EXPECT_NE(records[0][1].digest, records[1][1].digest);
  EXPECT_EQ(records[1][1].digest, records[2][1].digest);
  for (const int peer : {1, 2}) {
    EXPECT_EQ(records[peer][1].check, 0U);
    EXPECT_EQ(records[peer][2].check, check_word(CheckKind::PeerFault, 0));
    EXPECT_EQ(check_kind(records[peer][3].check), CheckKind::PeerFault);
  }
}

TEST_F(ManyRanks, CheckTheSealsOfRowsThatAreNotSelected) {
  drill = {.rank = 1, .site = Exchange::kSites[0], .fault = DrillFault::Corrupt};
  const auto records = run_step();
  EXPECT_EQ(records[1][0].check, check_word(CheckKind::Diverged, 0));
  EXPECT_EQ(records[1][0].digest, records[0][0].digest) << "The first token should be rank 1's own.";
}

TEST_F(ManyRanks, NameTheSenderOfANaN) {
  drill = {.rank = 2, .site = Exchange::kSites[2], .fault = DrillFault::NaN};
  for (const std::vector<Record>& records : run_step()) {
    EXPECT_EQ(records[1].check, 0U);
    EXPECT_EQ(records[2].check, check_word(CheckKind::NonFinite, 2));
    EXPECT_EQ(records[3].check, 0U) << "NaN sets no fault word.";
  }
}

TEST_F(ManyRanks, FindARankInAnotherCollective) {
  const auto records = run_step([](TestRank& rank, int number) { rank.next_collective = number == 1 ? 1 : 0; });
  EXPECT_EQ(records[0][0].check, check_word(CheckKind::Mismatch, 1));
  EXPECT_EQ(records[2][0].check, check_word(CheckKind::Mismatch, 1));
  EXPECT_EQ(check_kind(records[1][0].check), CheckKind::Mismatch);
}

TEST_F(ManyRanks, HandTheHiddenStateThroughStages) {
  constexpr int kColumns = 72;
  drill = {.rank = 4, .step = 2, .site = {SiteKind::StageInput, 1}, .fault = DrillFault::Corrupt};
  const std::vector<Range> stages{{0, 2}, {2, 5}, {5, 6}};
  run_job(stages, [&](TestRank& rank, int number) {
    const int stage = Topology{number, stages}.stage();
    const bool sends = number == 0 || number == 2;
    std::vector<Site> sites;
    if (stage > 0) sites.push_back({SiteKind::StageInput, stage});
    if (sends) sites.push_back({SiteKind::StageInput, stage + 1});
    void* staging = rank.backend().allocate(40 * transfer_row_bytes(kColumns));
    int step = 0;
    for (Batch batch : {batch_of({33, 7}), batch_of({1, 1, 1}, 4), batch_of({1})}) {
      batch.step = step++;
      const Values values = random_values(batch.live_rows(), kColumns, step, DType::Float32);
      const MatrixView hidden = rank.output(batch.rows(), kColumns, DType::Float32);
      if (stage == 0) rank.write(hidden, with_spare_rows(values, batch.rows()));
      rank.next_collective = 2 * batch.step + std::max(0, stage - 1);
      const auto records = rank.run(batch, sites, [&](Operations& /*operations*/, Communicator& communicator) {
        if (stage > 0) communicator.receive(hidden, sites.front(), staging);
        if (sends) communicator.send(hidden, sites.back(), staging);
      });
      if (number == drill->rank && batch.step == drill->step) {
        EXPECT_EQ(records[0].check, check_word(CheckKind::Diverged, 0));
        continue;
      }
      EXPECT_TRUE(SameBits(rank.collect(hidden).sub_rows({0, values.rows}), values));
      for (const Record& record : records) {
        EXPECT_EQ(record.digest, values.digest(DType::Float32));
        EXPECT_EQ(record.check, 0U);
        EXPECT_NE(record.left_ns, 0U);
      }
    }
  });
}

void expect_lost_inside_first_collective(TestRank& rank, Exchange& exchange, Batch batch) {
  EXPECT_THROW(exchange.run(batch, exchange.draw(batch)), PeerLost);
  EXPECT_NE(rank.recorder.announced(0).entered_ns, 0U);
  EXPECT_EQ(rank.recorder.announced(0).left_ns, 0U);
}

TEST_F(ManyRanks, StayInsideTheCollectiveWhenAPeerIsLost) {
  std::latch joined(3);
  std::latch done(2);
  for_each_setup({{0, 3}}, [&](const BackendSetup& setup) {
    TestRank rank(setup);
    rank.join(rendezvous);
    joined.arrive_and_wait();
    if (setup.topology.rank == 1) return;
    Exchange exchange(rank, kType, kSlices, kVocabularies, setup.topology.rank);
    expect_lost_inside_first_collective(rank, exchange, batch_of({5}));
    done.arrive_and_wait();
  });
}

// Only the end of rank 0 lets the other two go.
TEST_F(ManyRanks, NeverPairTransfersOfDifferentSizes) {
  std::array<std::unique_ptr<TestRank>, 3> ranks;
  std::latch joined(3);
  for_each_setup({{0, 3}}, [&](const BackendSetup& setup) {
    const int number = setup.topology.rank;
    ranks[number] = std::make_unique<TestRank>(setup);
    ranks[number]->join(rendezvous);
    joined.arrive_and_wait();
    if (number > 0) {
      Exchange exchange(*ranks[number], kType, kSlices, kVocabularies, number);
      return expect_lost_inside_first_collective(*ranks[number], exchange, batch_of({number}));
    }
    for (const int peer : {1, 2}) {
      const auto inside = [&] {
        const std::vector<Record> records = ranks[peer]->recorder.snapshot(1).records;
        return !records.empty() && records.back().entered_ns != 0;
      };
      for (int tries = 0; tries < 6000 && !inside(); ++tries) std::this_thread::sleep_for(10ms);
    }
    std::this_thread::sleep_for(100ms);  // Time for the transfers to meet, if they wrongly would.
    ranks[0].reset();
  });
}

TEST_F(ManyRanks, GetPlansOfAnySizeInOrderUntilTheLeaderIsLost) {
  std::vector<std::string> plans;
  for (const int size : {100, 0, 1, 65535, 65536, 65537, 30 << 20, 7}) {
    std::string& plan = plans.emplace_back(size, '\0');
    for (int i = 0; i < size; i += 97) plan[i] = static_cast<char>(i + size);
  }
  std::latch sent(1);
  std::latch received(4);
  for_each_setup({{0, 2}, {2, 4}}, [&](const BackendSetup& setup) {
    TestRank rank(setup);
    rank.join(rendezvous);
    if (setup.topology.rank == 2) {
      for (const std::string& plan : plans) rank.links().send_plan(plan);
      sent.count_down();
      return received.arrive_and_wait();
    }
    sent.wait();  // The leader waits for no follower, however much there is to send.
    for (const std::string& plan : plans) EXPECT_TRUE(rank.links().receive_plan() == plan) << plan.size() << " bytes";
    EXPECT_EQ(rank.links().receive_plan(deadline_in(1ms)), std::nullopt);
    received.arrive_and_wait();
    EXPECT_THROW(rank.links().receive_plan(), PeerLost);
  });
}

TEST_F(ManyRanks, GatherToTheFirstWithoutWaitingForIt) {
  constexpr Site kSite{SiteKind::Logits};
  const GatherLayout layout{DType::Float32, kSlices};
  const Values all = random_values(2, Exchange::kColumns, 1, layout.type);
  std::latch others_are_done(2);
  run_job({{0, 3}}, [&](TestRank& rank, int number) {
    const Gather slices{&layout, rank.backend().allocate(layout.bytes(2)), 2, number};
    rank.write(slices.own_slot(), all.sub_columns(kSlices[number]));
    MatrixView whole = rank.output(2, Exchange::kColumns, layout.type);
    if (number == 0) others_are_done.wait();
    const Record record = rank.run(batch_of({1, 1}), {kSite},
                                   [&](Operations& /*operations*/, Communicator& comm) {
                                     whole = comm.gather_to_first(slices, kSite, whole);
                                   })
                              .front();
    EXPECT_EQ(record.check, 0U);
    EXPECT_EQ(static_cast<bool>(whole), number == 0);
    if (number > 0) return others_are_done.count_down();
    EXPECT_TRUE(SameBits(rank.collect(whole), all));
    EXPECT_EQ(record.digest, all.digest(layout.type));
  });
}

// Runs a step whose second collective has the drill. Exits with 0 if the rank stays before that collective.
void run_fatal_drill(DrillFault fault) {
  BackendSetup setup = setup_for(kType);
  setup.drill = {.site = Exchange::kSites[1], .fault = fault};
  TestRank rank(setup);
  std::thread([&] {
    Exchange exchange(rank, kType, {{0, Exchange::kColumns}}, {{0, Exchange::kTokens}}, 0);
    Batch batch = batch_of({1});
    exchange.run(batch, exchange.draw(batch));
    ::_exit(1);
  }).detach();
  const auto reached = [&] { return rank.recorder.snapshot(2).records.size() == 2; };
  for (int tries = 0; tries < 6000 && !reached(); ++tries) std::this_thread::sleep_for(10ms);
  std::this_thread::sleep_for(fault == DrillFault::Crash ? 60s : 200ms);
  ::_exit(reached() && rank.recorder.snapshot(1).records.back().entered_ns == 0 ? 0 : 2);
}

using CpuDrillDeathTest = ManyRanks;

TEST_F(CpuDrillDeathTest, StallsOrCrashesBeforeEntering) {
  EXPECT_EXIT(run_fatal_drill(DrillFault::Stall), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(run_fatal_drill(DrillFault::Crash), testing::KilledBySignal(SIGKILL), "");
}

TEST(CpuMonitor, ReportsTheHostAndAProcess) {
  const auto monitor = cpu::make_monitor();
  const std::vector<DeviceInfo> devices = monitor->devices();
  ASSERT_EQ(devices.size(), 1U);
  EXPECT_GT(devices[0].free_bytes, 0);
  EXPECT_LT(devices[0].free_bytes, devices[0].total_bytes);
  const int64_t own_bytes = monitor->usage(devices[0], ::getpid()).value().process_bytes.value();
  EXPECT_GT(own_bytes, 1 << 20);
  EXPECT_LT(own_bytes, devices[0].total_bytes);
  EXPECT_EQ(monitor->usage(devices[0], -1).value().process_bytes, std::nullopt);
}

}  // namespace
}  // namespace lockstep::test
