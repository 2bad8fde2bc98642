#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/job/job_options.h"

namespace lockstep {

/// Another way to run a job on its devices.
struct Split {
  Rotation rotation;
  std::vector<int> order;           ///< For each rank, its number in the job under audit.
  std::vector<StageChoice> stages;  ///< None leaves them to the planner,
  std::vector<int> ratios;          ///< and these too.
  std::string description;
};

/// The splits that an audit may try after the job's own, the most telling first.
struct Splits {
  /// Give every column to another rank. The first that fits is enough.
  std::vector<Split> survey;

  /// For a difference: a third opinion where there is one, then splits that let a rank contradict itself.
  std::vector<Split> inquiry;
};

/// The ranks of each host, in the order of `hosts`.
std::vector<Range> ranks_of_hosts(std::span<const Host> hosts, const JobPlan& plan);

Splits choose_splits(const JobPlan& plan, std::span<const Range> hosts);

/// The job's options, on that split and with all that decides its steps fixed as in `plan`. A miscompute drill moves
/// with its rank.
JobOptions options_for(JobOptions options, const JobPlan& plan, const Split& split);

}  // namespace lockstep
