#pragma once

#include <optional>

#include "engine/diagnosis/verdicts/job_view.h"

namespace lockstep {

// Each gives a verdict of its kind if the evidence is conclusive, with only the evidence that is special to it.
// Each assumes that those above it found nothing.

std::optional<Verdict> find_decay(const JobView& job);

/// Unreachable, with no rank at fault, in a job where some agent has ended its ranks.
std::optional<Verdict> find_agent_quit(const JobView& job);

/// Mismatch, in a job where some rank has skipped a collective.
std::optional<Verdict> find_skip(const JobView& job);

/// In a job where some rank has ended.
std::optional<Verdict> find_exit(const JobView& job);

/// Diverged or Mismatch, from the checks of what was received.
std::optional<Verdict> find_failed_check(const JobView& job);

std::optional<Verdict> find_unreachable(const JobView& job);

/// Stalled or Transport, while some rank is still starting, loading or joining.
std::optional<Verdict> find_launch_hang(const JobView& job);

/// Stalled, Mismatch or Transport, once every rank has joined.
std::optional<Verdict> find_hang(const JobView& job);

std::optional<Verdict> find_slow_rank(const JobView& job);

std::optional<Verdict> find_nonfinite(const JobView& job, int64_t step);

}  // namespace lockstep
