#pragma once

#include "engine/diagnosis/verdicts/job_view.h"

namespace lockstep {

/// Adds what is known of each rank at fault, what NCCL has said on the others, and then where all ranks stand, least
/// advanced first.
void add_evidence(Verdict& verdict, const JobView& job);

}  // namespace lockstep
