// Times one verdict for 1,024 ranks, for each kind of simulated fault.

#include <algorithm>
#include <array>
#include <chrono>
#include <vector>

#include <fmt/core.h>

#include "tests/diagnosis/verdicts/simulation.h"

int main() {
  using namespace lockstep;
  constexpr int kRanks = 1024;
  constexpr uint32_t kJobs = 7;
  constexpr std::array kFaults{"healthy", "stall",   "crash", "freeze",  "kill",
                               "skip",    "corrupt", "cut",   "silence", "slow"};
  for (size_t kind = 0; kind < kFaults.size(); ++kind) {
    std::vector<double> times;
    for (uint32_t seed = 0; seed < kJobs; ++seed) {
      test::SimulatedJob job(seed, kRanks, static_cast<test::FaultKind>(kind));
      const JobObservation seen = job.observe(job.moments().back() + 60, false);
      const auto start = std::chrono::steady_clock::now();
      const bool found = diagnose(job.plan(), seen).has_value();
      times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
      if (found != (kind != 0)) return 1;
    }
    std::ranges::sort(times);
    fmt::print("{:8} median {:.2f} ms, longest {:.2f} ms\n", kFaults[kind], times[kJobs / 2], times.back());
  }
  return 0;
}
