#pragma once

#include <algorithm>
#include <string>

#include "engine/api/plan.h"

/// A model of how long steps take, from measured rates or else assumed ones. docs/memory.md states it. The plan needs
/// its links, and its ranks' weights counted.
namespace lockstep {

/// What one step holds, on average.
struct StepLoad {
  double decodes = 1;
  double prompt_rows = 0;
  int context = 0;  ///< Of each sequence that decodes.

  double rows() const { return decodes + prompt_rows; }
};

struct StageTime {
  double layers_seconds = 0;   ///< With their gathers.
  double rest_seconds = 0;     ///< The head, and the start of a step.
  double sending_seconds = 0;  ///< For which the link to the next stage is busy.
  double latency_seconds = 0;  ///< Of that link; or from the last stage, of the next plan on its way to the first.

  double busy_seconds() const { return layers_seconds + rest_seconds; }
};

StageTime time_stage(const JobPlan& plan, int stage, const StepLoad& load);

/// What a rank's GEMMs take for each of their weights.
double seconds_per_weight(const JobPlan& plan, const RankPlan& rank, const StepLoad& load);

/// How work is cut into steps, so that all stages have some.
struct PipelineFill {
  int saturating_rows = 0;  ///< From so many on, two steps take little longer than one with the rows of both.
  int most_steps = 1;       ///< Enough for the slowest stage never to wait. More would only be smaller.

  /// The steps under way, with so many rows to share among them.
  int depth(int stages, int64_t rows) const {
    return static_cast<int>(std::clamp<int64_t>(rows / saturating_rows, stages, most_steps));
  }
};

PipelineFill fill_of(const JobPlan& plan);

/// A steady stream of work.
struct Workload {
  int sequences = 1;
  int context = 0;
  double prompt_tokens = 0;  ///< That are read for each new one.
};

/// As many requests of 768 tokens in and 256 out as the job holds.
Workload typical_batch(const JobPlan& plan);

StepLoad step_of(const JobPlan& plan, const Workload& work);

/// New tokens, of all sequences together.
double estimate_tokens_per_second(const JobPlan& plan, const Workload& work);

/// Whether there are devices to choose among, and a model large enough for the choice to matter.
bool gains_from_rates(const JobPlan& plan);

/// "about 21 tokens a second", with decimals where it is slow.
std::string describe_speed(double tokens_per_second);

}  // namespace lockstep
