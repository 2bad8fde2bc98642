// The decisions of recovery, on a simulated clock.

#include <algorithm>
#include <csignal>

#include <gmock/gmock.h>

#include "engine/job/attempt/outage_watch.h"
#include "engine/job/recovery/grace_timer.h"
#include "engine/job/recovery/recovery_policy.h"

namespace lockstep::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Optional;

class Policy : public testing::Test {
 protected:
  /// The job has a fault and, unless it gives up, is ready again at once.
  bool survives(const Suspects& suspects) {
    const bool restarts = policy.after_fault(suspects, now).restarts;
    if (restarts) policy.note_ready(now);
    return restarts;
  }

  /// Returns the guilty request, if the ranks crash while that one is on trial.
  std::optional<RequestId> crash_during(std::optional<RequestId> request, const AvoidedDevice& device,
                                        bool killed = false) {
    if (request) policy.trial().put_on_trial(*request);
    const auto decision = policy.after_fault({.devices = {device}, .crash = RankCrash{{device}, killed}}, now);
    EXPECT_TRUE(decision.restarts);
    policy.note_ready(now);
    return decision.guilty;
  }

  /// Waits for devices to be due in an idle job, and returns how long that took.
  double wait_until_due() {
    const double start = now;
    while (policy.due_devices(true, now).empty() && now < start + 1e5) ++now;
    return now - start;
  }

  std::vector<AvoidedDevice> left_out() const { return policy.strikes().left_out(); }

  const AvoidedDevice gpu_a{"a", "GPU-a"};
  const AvoidedDevice gpu_b{"b", "GPU-b0", 0};
  const AvoidedDevice other_gpu_b{"b", "GPU-b1", 1};
  const AvoidedDevice host_b{"b"};
  const JobEnded no_login{.failure = Failure{ErrorKind::Environment, "No route."}, .culprit = host_b};
  const JobEnded misfit{.failure = Failure{ErrorKind::BadInput, "It does not fit."}};
  RecoveryPolicy policy{{.faults = {.recover = true}}, {gpu_a, gpu_b, other_gpu_b}};
  double now = 1000;
};

TEST_F(Policy, RestartsRunOutUnlessTheJobStaysReadyForFiveMinutes) {
  for (int fault = 0; fault < 20; ++fault, now += 300) EXPECT_TRUE(survives({}));
  for (int fault = 0; fault < 3; ++fault, now += 299) EXPECT_TRUE(survives({}));
  EXPECT_FALSE(survives({}));
}

TEST_F(Policy, ADeviceIsLeftOutAtItsSecondFaultAndForLongerAfterEachTry) {
  survives({{gpu_b}});
  survives({{other_gpu_b}});
  EXPECT_THAT(left_out(), IsEmpty());
  for (const double term : {300, 600, 1200, 2400, 4800, 4800}) {
    ASSERT_TRUE(survives({.devices = {gpu_b}, .reason = "It fell."}));
    EXPECT_THAT(policy.strikes().report(), ElementsAre(testing::FieldsAre("b", "GPU 0", "It fell.")));
    EXPECT_EQ(wait_until_due(), term);
    ASSERT_TRUE(policy.after_rehearsal({gpu_b}, {}, now));
    policy.note_ready(now);
    EXPECT_THAT(left_out(), IsEmpty());
  }
  now += 3601;
  survives({{gpu_b}});
  EXPECT_THAT(left_out(), IsEmpty()) << "An hour of good work clears its record.";
}

TEST_F(Policy, ABusyJobTakesADeviceBackLater) {
  for (int fault = 0; fault < 2; ++fault) survives({{gpu_a}});
  EXPECT_THAT(policy.due_devices(false, now + 599), IsEmpty());
  EXPECT_THAT(policy.due_devices(false, now + 600), ElementsAre(gpu_a));
}

TEST_F(Policy, NeverLeavesOutEverything) {
  for (int fault = 0; fault < 2; ++fault) survives({{gpu_a, host_b}});
  EXPECT_THAT(left_out(), IsEmpty());
}

TEST_F(Policy, AHostThatIsDownIsLeftOutAtOnceAndTriedEverLessOften) {
  policy.after_fault({{gpu_b}}, now);
  EXPECT_THAT(policy.after_failed_launch(no_login, now), Optional(0.0));
  EXPECT_THAT(left_out(), ElementsAre(host_b));
  policy.note_ready(now);
  for (const double term : {30, 60, 120, 240, 300, 300}) {
    EXPECT_EQ(wait_until_due(), term);
    EXPECT_FALSE(policy.after_rehearsal({host_b}, no_login, now));
  }
}

TEST_F(Policy, ASilentHostIsNotWaitedForAgainAndHoldsUpNoOtherDevice) {
  for (int fault = 0; fault < 2; ++fault) survives({{gpu_b}});
  survives({.devices = {gpu_a}, .are_silent = true});
  EXPECT_THAT(left_out(), ElementsAre(gpu_b, gpu_a));
  now += 300;
  EXPECT_FALSE(policy.after_rehearsal({gpu_b, gpu_a}, {.failure = Failure{}, .culprit = AvoidedDevice{"a"}}, now));
  EXPECT_THAT(policy.due_devices(true, now), ElementsAre(gpu_b));
}

TEST_F(Policy, AHostThatIsNeededIsWaitedForOverMinutes) {
  policy.after_fault({{gpu_b}}, now);
  std::vector<double> pauses;
  for (const double start = now; now < start + 1e5; now += pauses.back()) {
    ASSERT_THAT(policy.after_failed_launch(no_login, now), Optional(0.0));
    const std::optional<double> pause = policy.after_failed_launch(misfit, now);
    if (!pause) break;
    EXPECT_THAT(left_out(), IsEmpty());
    pauses.push_back(*pause);
  }
  EXPECT_EQ(now, 1600);
  pauses.resize(6);
  EXPECT_THAT(pauses, ElementsAre(2, 4, 8, 16, 30, 30));
  EXPECT_EQ(policy.attempts(), 1);
}

TEST_F(Policy, ALostModelIsNotWaitedFor) {
  policy.after_fault({{gpu_b}}, now);
  EXPECT_EQ(policy.after_failed_launch({.failure = Failure{.code = ErrorCode::ModelLost}}, now), std::nullopt);
}

TEST_F(Policy, RequestsThatCrashRanksCostNeitherRestartsNorDevices) {
  for (RequestId request = 0; request < 10; ++request) {
    EXPECT_EQ(crash_during(std::nullopt, gpu_a), std::nullopt);
    EXPECT_THAT(crash_during(request, gpu_b), Optional(request));
    policy.trial().finish();
  }
  EXPECT_EQ(policy.attempts(), 0);
  EXPECT_THAT(left_out(), IsEmpty());
}

TEST_F(Policy, ADeviceThatFailsAnyRequestGetsTheBlameItself) {
  crash_during(std::nullopt, gpu_a);
  EXPECT_EQ(crash_during(CrashTrial::kCanary, gpu_a), std::nullopt);
  EXPECT_THAT(left_out(), ElementsAre(gpu_a));
}

TEST_F(Policy, ARequestIsNotGuiltyAfterProgressOrOfKillsOfDifferentRanks) {
  crash_during(std::nullopt, gpu_a, true);
  EXPECT_EQ(crash_during(7, gpu_b, true), std::nullopt);
  policy.trial().put_on_trial(7);
  policy.trial().note_progress(7);
  EXPECT_FALSE(policy.trial().awaits_token());
  EXPECT_EQ(crash_during(std::nullopt, gpu_b, true), std::nullopt);
  EXPECT_THAT(crash_during(8, gpu_b, true), Optional(8));
}

TEST(Suspects, AreDevicesOrWholeHostsAndARequestOnlyIfNobodyElseStoppedTheRank) {
  const std::vector<AvoidedDevice> devices{{"a", "GPU-0"}, {"a", "GPU-0"}, {"a", "", 1, 2201}};
  const Verdict stall{.ranks = {0, 1, 2}};
  EXPECT_EQ(list_devices(find_suspects(devices, stall, {}).devices), "GPU 0 of a, CPU rank 1 of a");
  EXPECT_TRUE(find_suspects(devices, stall, {}).crash);

  const auto with = [&](VerdictKind kind, const RankObservation& rank) {
    return find_suspects(devices, {.kind = kind, .ranks = {2}}, {{{}, {}, rank}});
  };
  const auto ended_by = [](int signal) { return RankObservation{RankStatus{.exit = ProcessExit{.signal = signal}}}; };
  EXPECT_FALSE(with(VerdictKind::Exited, ended_by(SIGSEGV)).crash.value().killed);
  EXPECT_TRUE(with(VerdictKind::Exited, ended_by(SIGKILL)).crash.value().killed);
  EXPECT_FALSE(with(VerdictKind::Exited, ended_by(SIGTERM)).crash);
  EXPECT_FALSE(with(VerdictKind::Stalled, {RankStatus{.process = ProcessState::Stopped}}).crash);
  const Suspects host = with(VerdictKind::Unreachable, {.silence_seconds = 65});
  EXPECT_THAT(host.devices, ElementsAre(AvoidedDevice{.host = "a", .port = 2201}));
  EXPECT_TRUE(host.are_silent && !host.crash);
  EXPECT_FALSE(with(VerdictKind::Unreachable, {.link_closed = true}).are_silent);
}

/// A network that is down from time 0, and pairs of ranks whose TCP doubles its wait from its own first one. Returns
/// the time at which the job is given up, if it is.
std::optional<double> give_up_time(double outage_seconds, bool cuts_ssh, const std::vector<double>& first_waits) {
  std::vector<double> moves;
  for (double wait : first_waits) {
    double retry = wait;
    while (retry < outage_seconds) retry += wait = std::min(2 * wait, 120.0);
    moves.push_back(retry);
  }
  OutageWatch network(true);
  GraceTimer timer(JobOptions{});
  for (int tick = 0; tick < 10 * std::ranges::max(moves); ++tick) {
    const double now = tick / 10.0;
    double still = now;
    for (const double move : moves) still = move <= now ? std::min(still, now - move) : still;
    const bool is_down = now < outage_seconds + 2;  // Logins and probes take a moment.
    std::optional<Verdict> verdict;
    if (still >= 10) verdict = Verdict{is_down && cuts_ssh ? VerdictKind::Unreachable : VerdictKind::Transport};
    network.note(verdict, still, now);
    if (!is_down) network.note_links_work(now);
    timer.advance(std::chrono::milliseconds(100));
    timer.note({.verdict = verdict, .outage = network.may_be_down(), .backoff_seconds = network.backoff_seconds()});
    if (timer.has_run_out()) return now;
  }
  return std::nullopt;
}

TEST(Graces, OutlastsEveryOutageWithinItAndNoLongerOne) {
  for (const bool cuts_ssh : {false, true}) {
    for (int tenths = 1; tenths <= 600; tenths += 3) {
      EXPECT_EQ(give_up_time(tenths / 10.0, cuts_ssh, {0.2, 0.22}), std::nullopt) << tenths;
    }
    EXPECT_THAT(give_up_time(1000, cuts_ssh, {0.2}), Optional(testing::DoubleNear(70, 0.2)));
  }
  EXPECT_THAT(give_up_time(0, false, {1000}), Optional(testing::DoubleNear(31, 1))) << "The network is not at fault.";
}

TEST(Graces, BeginsAnewWithAnotherKindOfVerdictAndStandsStillWithThisProcess) {
  GraceTimer timer(JobOptions{});
  const auto seconds_left = [&] {
    int seconds = 0;
    for (; !timer.has_run_out(); ++seconds) timer.advance(std::chrono::seconds(1));
    return seconds;
  };
  const Diagnosis outage{.verdict = Verdict{VerdictKind::Unreachable}, .outage = true};
  timer.note(outage);
  EXPECT_EQ(seconds_left(), 60);
  const std::optional<Grace> grace = timer.note({Verdict{VerdictKind::Stalled}});
  timer.advance(std::chrono::seconds(940));
  EXPECT_EQ(seconds_left(), 9);
  EXPECT_EQ(timer.note({Verdict{.kind = VerdictKind::Stalled, .message = "In other words."}}), grace);
  EXPECT_TRUE(timer.has_run_out());
  EXPECT_EQ(GraceTimer({.faults = {.stall_grace_seconds = 0}}).note(outage).value().seconds, 0);
}

}  // namespace
}  // namespace lockstep::test
