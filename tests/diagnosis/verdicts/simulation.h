#pragma once

#include <limits>
#include <random>
#include <vector>

#include "engine/diagnosis/verdicts/diagnose.h"

namespace lockstep::test {

inline constexpr double kNever = std::numeric_limits<double>::infinity();

enum class FaultKind : uint8_t {
  None,
  Stall,    ///< Before a collective, as the drill does.
  Crash,    ///< Likewise.
  Freeze,   ///< At any moment.
  Kill,     ///< Likewise.
  Skip,     ///< Its peers hang, see a wrong trailer, get garbage, or fail.
  Corrupt,  ///< What it receives.
  Cut,      ///< A collective that all enter never ends.
  Silence,  ///< Nothing more is heard of its host.
  Slow,     ///< Late to one site in every step from then on, as the drill is.
};

struct SimulatedFault {
  FaultKind kind = FaultKind::None;
  int rank = 0;
  Record at;  ///< For a fault at a collective.
  double time = kNever;
};

/// The whole history of a random job, in seconds: its shape, idle gaps, long prefills, a crowded machine, one fault.
class SimulatedJob {
 public:
  SimulatedJob(uint32_t seed, int ranks, FaultKind kind);

  const JobPlan& plan() const { return plan_; }
  const SimulatedFault& fault() const { return fault_; }

  /// Every moment at which a rank moved, ascending.
  std::vector<double> moments() const;

  /// Whether the step has a long prompt, and not only new tokens.
  bool is_heavy(int64_t step) const { return heavy_steps_.at(step); }

  /// What the controller knows at `now`. Each host's report has an age and a clock of its own. If `lossy`, some hosts'
  /// reports of the last seconds are missing.
  JobObservation observe(double now, bool lossy);

 private:
  struct Passage {
    Record record;
    double announced = kNever;
    double entered = kNever;
    double left = kNever;
    double busy_seconds = 0;  // Before entering.
    bool sets_up = false;
  };
  struct History {
    std::vector<Passage> passages;
    std::vector<std::pair<double, RankPhase>> phases{{0, RankPhase::Idle}};
    uint64_t clock_origin_ns = 0;
    double free = 0;  // When it is done with all of the above.
  };

  double uniform(double low, double high) { return std::uniform_real_distribution(low, high)(random_); }
  int below(size_t count) { return static_cast<int>(random_() % count); }

  Record choose_site(int rank, FaultKind kind);
  void run();
  void run_step(int64_t step, double start, bool then_idle);
  void enter(int rank, const Record& record, bool heavy);
  void leave(const std::vector<int>& members);
  double unless_down(int rank, double time) const;
  RankStatus status_at(int rank, double time) const;
  Pace pace_at(int rank, double time) const;
  void show_fault(RankStatus& status, double time) const;
  void show_skip(RankStatus& status, double since) const;

  std::mt19937 random_;
  JobPlan plan_;
  SimulatedFault fault_;
  double processor_share_ = 1;
  bool sends_are_buffered_ = false;
  int skip_outcome_ = 0;
  std::vector<bool> heavy_steps_;
  std::vector<History> ranks_;
};

}  // namespace lockstep::test
