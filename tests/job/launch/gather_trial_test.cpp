#include "engine/job/launch/gather_trial.h"

#include <gmock/gmock.h>

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;

// The test is the agent of a host with two GPUs, and the clock.
class Trial : public testing::Test {
 protected:
  static std::vector<StartRanks> orders() {
    const JobPlan plan{.stages = {{{0, 2}}},
                       .ranks = {{0, "a", {.kind = DeviceKind::Cuda, .uuid = "0"}},
                                 {1, "a", {.kind = DeviceKind::Cuda, .uuid = "1"}}}};
    return {{{{0, plan}, {1, plan}}}};
  }

  void hang() {
    trial.receive(0, RankStatuses{{{.rank = 0, .recorder = {RankPhase::Joining}},
                                   {.rank = 1, .recorder = {RankPhase::Running}}}});
    trial.tick(44s);
    ASSERT_TRUE(std::holds_alternative<StartRanks>(last_sent));
    trial.tick(1s);
    ASSERT_TRUE(std::holds_alternative<DismissRanks>(last_sent));
    trial.receive(0, RanksDismissed{});
  }

  ToAgent last_sent;
  GatherTrial trial{orders(), {kPeerCopies}, [this](size_t /*host*/, const ToAgent& message) { last_sent = message; }};
};

TEST_F(Trial, AHangIsRetriedWithoutPeerCopies) {
  trial.tick(100s);  // Opening the devices does not count against the gather.
  hang();
  EXPECT_EQ(std::get<StartRanks>(last_sent).environment.back().name, "NCCL_P2P_DISABLE");
  trial.receive(0, RankLogged{0, "a:1:2 [0] NCCL INFO Channel 00 : 0[0] -> 1[1] via SHM/direct/direct"});
  trial.receive(0, RankLogged{1, "a:1:2 [1] NCCL INFO Channel 01/0 : 1[1] -> 0[0] [send] via NET/Socket/0"});
  trial.receive(0, TrialReport{.rank = 0, .gather = {0.001, 2097152}});
  trial.receive(0, TrialReport{.rank = 1, .gather = {0.002, 1048576}});
  EXPECT_FALSE(trial.check()) << "Its ranks still hold the GPUs.";
  trial.receive(0, RanksDismissed{});
  EXPECT_THAT(trial.forgone(), testing::SizeIs(1));
  EXPECT_EQ(trial.check().value().outcome, CheckOutcome::Warning);
  EXPECT_THAT(trial.check().value().detail,
              AllOf(HasSubstr("did not finish within 45 s"), HasSubstr("NCCL over NET/Socket and SHM: 2.00 ms"),
                    HasSubstr("1.0 MiB/s")));
}

TEST_F(Trial, ASecondHangFailsIt) {
  hang();
  hang();
  EXPECT_EQ(trial.check().value().outcome, CheckOutcome::Failed);
  EXPECT_THAT(trial.check().value().detail, HasSubstr("with and without peer-to-peer copies"));
}

TEST_F(Trial, RanksThatCannotBeKilledEndItToo) {
  trial.tick(180s);
  trial.tick(45s);
  EXPECT_THAT(trial.check().value().detail, AllOf(HasSubstr("Not every rank opened"), HasSubstr("have not ended")));
}

}  // namespace
}  // namespace lockstep
