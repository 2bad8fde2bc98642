#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/diagnosis/verdicts/job_view.h"

namespace lockstep {

inline constexpr std::string_view kMismatchAdvice =
    "Launch again, and report this with the evidence: ranks of one build should never disagree.";

inline std::string introduce(const RankView& rank) { return introduce(rank.plan); }

/// "Rank 2" or "Ranks 0–1, 3".
std::string name_ranks(std::span<const int> ranks);

/// The same with a verb that agrees: "Rank 2 has" or "Ranks 0–1, 3 have".
std::string name_ranks(std::span<const int> ranks, std::string_view singular, std::string_view plural);

/// For the middle of a sentence.
std::string uncapitalised(std::string text);

/// "all-gather 1,842 (step 57, layer 12, MLP output)".
std::string describe(const Record& record);

/// "inside all-gather 1,842 (…)", "before …", or "while loading" for a rank that has run no step.
std::string describe(const Place& place, RankPhase phase);

/// "14 s", or from two minutes on "3 min".
std::string describe_duration(double seconds);

/// How to get a stopped process going again.
std::string advise_to_resume(const RankView& rank);

/// Sets the verdict's step, collective and site, if the place has them.
void locate(Verdict& verdict, const Place& place);

/// Adds to a Transport verdict what a probe of the links has found.
void name_broken_links(Verdict& verdict, const JobView& job);

}  // namespace lockstep
