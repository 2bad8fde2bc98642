#include "tests/diagnosis/simulation.h"

#include <gmock/gmock.h>

namespace lockstep::test {
namespace {

constexpr uint32_t kJobsOfEachKind = 300;

void check_verdict(const Verdict& verdict, const SimulatedFault& fault, double now) {
  SCOPED_TRACE(verdict.message);
  ASSERT_GE(now, fault.time) << "A false alarm";
  const bool died = fault.kind == FaultKind::Crash || fault.kind == FaultKind::Kill;
  ASSERT_EQ(verdict.kind, died ? VerdictKind::Exited : VerdictKind::Stalled);
  ASSERT_THAT(verdict.ranks, testing::ElementsAre(fault.rank));
  ASSERT_THAT(verdict.waiting, testing::Not(testing::Contains(fault.rank)));
  if (fault.at.step > 0) {
    ASSERT_TRUE(verdict.collective);
  }
  if (fault.kind == FaultKind::Stall || fault.kind == FaultKind::Crash) {
    ASSERT_EQ(verdict.step, fault.at.step);
    ASSERT_EQ(verdict.site, fault.at.site);
  }
}

// When the verdict is due, after the last move. A CPU rank that stalls after long work looks busy for a while.
double patience_for(FaultKind kind) {
  const DiagnosisLimits limits;
  return 1 + (kind == FaultKind::Stall ? limits.computing_seconds : limits.stall_seconds);
}

void check_job(uint32_t seed, FaultKind kind) {
  SCOPED_TRACE(fmt::format("seed {}", seed));
  SimulatedJob job(seed, kind);
  const SimulatedFault& fault = job.fault();
  const std::vector<double> moments = job.moments();
  const double due = std::max(moments.back(), kind == FaultKind::None ? 0 : fault.time) + patience_for(kind);

  // A false alarm is likeliest just before and after the end of a long stillness.
  std::vector<double> times;
  for (size_t index = 1; index < moments.size(); ++index) {
    if (moments[index] - moments[index - 1] < 1) continue;
    times.insert(times.end(), {moments[index] - 0.01, moments[index] + 0.25});
  }
  for (const double delay : {0.1, 0.3, 1.0, 2.1, 2.4, 5.0, 16.0}) times.push_back(moments.back() + delay);
  times.push_back(due);

  for (const double now : times) {
    const std::optional<Verdict> verdict = diagnose(job.plan(), job.observe(now), true);
    if (verdict) check_verdict(*verdict, fault, now);
    if (testing::Test::HasFailure()) return;
    ASSERT_TRUE(verdict || now < due || kind == FaultKind::None) << "A silent hang";
  }
}

void check_jobs(FaultKind kind) {
  for (uint32_t seed = 0; seed < kJobsOfEachKind && !testing::Test::HasFailure(); ++seed) check_job(seed, kind);
}

TEST(Simulation, HealthyJobsRaiseNoAlarm) { check_jobs(FaultKind::None); }
TEST(Simulation, AStallIsNamedWithItsStepAndSite) { check_jobs(FaultKind::Stall); }
TEST(Simulation, ACrashIsNamedWithItsStepAndSite) { check_jobs(FaultKind::Crash); }
TEST(Simulation, ARankFrozenAtAnyMomentIsNamed) { check_jobs(FaultKind::Freeze); }
TEST(Simulation, ARankKilledAtAnyMomentIsNamed) { check_jobs(FaultKind::Kill); }

}  // namespace
}  // namespace lockstep::test
