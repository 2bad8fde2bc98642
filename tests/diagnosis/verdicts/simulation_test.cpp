#include "tests/diagnosis/verdicts/simulation.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>
#include <gmock/gmock.h>

namespace lockstep::test {
namespace {

using testing::ElementsAre;

constexpr uint32_t kHealthyJobs = 2000;
constexpr uint32_t kJobsOfEachFault = 1000;
constexpr size_t kStillnessesLookedAt = 6;

int ranks_for(uint32_t seed) {
  if (seed % 500 == 0) return 1024;
  return 2 + static_cast<int>(seed % 50 == 0 ? seed / 5 % 200 : seed % 7);
}

void check_verdict(const Verdict& verdict, const SimulatedFault& fault, int ranks, double now) {
  SCOPED_TRACE(verdict.message);
  ASSERT_GE(now, fault.time) << "A false alarm";
  static const std::map<FaultKind, VerdictKind> kinds{
      {FaultKind::Stall, VerdictKind::Stalled}, {FaultKind::Freeze, VerdictKind::Stalled},
      {FaultKind::Crash, VerdictKind::Exited},  {FaultKind::Kill, VerdictKind::Exited},
      {FaultKind::Skip, VerdictKind::Mismatch}, {FaultKind::Corrupt, VerdictKind::Diverged},
      {FaultKind::Cut, VerdictKind::Transport}, {FaultKind::Silence, VerdictKind::Unreachable},
      {FaultKind::Slow, VerdictKind::Slow}};
  ASSERT_EQ(verdict.kind, kinds.at(fault.kind));
  if (fault.kind == FaultKind::Silence) {
    std::vector<int> of_host{fault.rank / 2 * 2};
    if (of_host[0] + 1 < ranks) of_host.push_back(of_host[0] + 1);
    ASSERT_EQ(verdict.ranks, of_host);
    return;
  }
  if (fault.kind == FaultKind::Cut) {
    ASSERT_THAT(verdict.ranks, testing::IsEmpty());
  } else {
    ASSERT_THAT(verdict.ranks, ElementsAre(fault.rank));
    ASSERT_EQ(std::ranges::count(verdict.waiting, fault.rank), 0);
  }
  if (fault.kind != FaultKind::Freeze && fault.kind != FaultKind::Kill) {
    ASSERT_EQ(verdict.step, fault.at.step);
    ASSERT_EQ(verdict.site, fault.at.site);
  } else if (fault.at.step > 0) {
    ASSERT_TRUE(verdict.collective);
  }
}

// When the verdict is due, after the last move. Half a second of each is for the reports to arrive.
double timeout_for(const SimulatedJob& job) {
  const SimulatedFault& fault = job.fault();
  const bool on_gpu = job.plan().ranks.front().device.kind == DeviceKind::Cuda;
  if (fault.kind == FaultKind::Crash || fault.kind == FaultKind::Kill || fault.kind == FaultKind::Skip) return 0.51;
  if (fault.kind == FaultKind::Cut) return on_gpu ? 27 : 12;
  if (fault.kind == FaultKind::Silence) return 10.01;
  if (fault.kind != FaultKind::Stall || !on_gpu) return 2.1;
  return (fault.at.step < 2 ? 15.6 : 2.1) + (job.is_heavy(fault.at.step) ? 4.2 : 0);
}

void check_job(uint32_t seed, FaultKind kind) {
  SCOPED_TRACE(fmt::format("seed {}", seed));
  const int ranks = ranks_for(seed);
  SimulatedJob job(seed + 100'000 * static_cast<uint32_t>(kind), ranks, kind);
  const SimulatedFault& fault = job.fault();
  const std::vector<double> moments = job.moments();
  const double last = std::max(moments.back(), kind == FaultKind::None ? 0 : fault.time);

  // A false alarm is most likely just before and after the end of a long stillness.
  std::vector<double> ends;
  for (size_t index = 1; index < moments.size(); ++index) {
    if (moments[index] - moments[index - 1] >= 1) ends.push_back(moments[index]);
  }
  std::vector<double> sampled;
  std::ranges::sample(ends, std::back_inserter(sampled), kStillnessesLookedAt, std::mt19937(seed));
  std::vector<double> times;
  for (const double end : sampled) times.insert(times.end(), {end - 0.01, end + 0.25});
  for (const double delay : {0.1, 0.3, 1.0, 1.7, 5.0, 16.0}) times.push_back(last + delay);
  if (kind != FaultKind::None) times.insert(times.end(), {fault.time + 0.05, fault.time + 0.3});

  for (size_t look = 0; look < times.size() && !testing::Test::HasFailure(); ++look) {
    const std::optional<Verdict> verdict = diagnose(job.plan(), job.observe(times[look], (seed + look) % 3 == 0));
    if (verdict) check_verdict(*verdict, fault, ranks, times[look]);
  }
  if (kind == FaultKind::None) return;
  const double due = last + timeout_for(job);
  const std::optional<Verdict> verdict = diagnose(job.plan(), job.observe(due, false));
  ASSERT_TRUE(verdict) << "A silent hang";
  check_verdict(*verdict, fault, ranks, due);
}

void check_jobs(FaultKind kind, uint32_t count = kJobsOfEachFault) {
  for (uint32_t seed = 1; seed <= count && !testing::Test::HasFailure(); ++seed) check_job(seed, kind);
}

TEST(Simulation, HealthyJobsRaiseNoAlarm) { check_jobs(FaultKind::None, kHealthyJobs); }
TEST(Simulation, AStallIsNamedWithItsStepAndSite) { check_jobs(FaultKind::Stall); }
TEST(Simulation, ACrashIsNamedWithItsStepAndSite) { check_jobs(FaultKind::Crash); }
TEST(Simulation, ARankFrozenAtAnyMomentIsNamed) { check_jobs(FaultKind::Freeze); }
TEST(Simulation, ARankKilledAtAnyMomentIsNamed) { check_jobs(FaultKind::Kill); }
TEST(Simulation, TheSkipperIsNamedWhateverBecomesOfItsPeers) { check_jobs(FaultKind::Skip); }
TEST(Simulation, TheReceiverOfDamagedBytesIsNamed) { check_jobs(FaultKind::Corrupt); }
TEST(Simulation, ACutLinkIsBlamedOnNoRank) { check_jobs(FaultKind::Cut); }
TEST(Simulation, ASilentHostIsNamed) { check_jobs(FaultKind::Silence); }
TEST(Simulation, ASlowRankIsNamedWithItsStepAndSite) { check_jobs(FaultKind::Slow); }

}  // namespace
}  // namespace lockstep::test
