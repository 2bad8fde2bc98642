#pragma once

#include <optional>

#include "engine/inference/planner/search.h"

/// Decides what a job drafts with.
namespace lockstep {

/// The draft layer or draft model that the user has asked for, if any. One that the job cannot have is bad input.
std::optional<DraftSource> required_drafter(const ModelDescription& model, const ModelConfig& config, DraftKind asked);

/// For a plan that was made with `config.drafter`, which is from `source`.
void describe_drafter(const ModelConfig& config, const DraftSource& source, JobPlan& plan);

/// Replaces a plan that has no drafts with one that uses the draft layer, if that pays and costs the job little.
void try_draft_layer(const PlanInput& input, const DraftSource& source, JobPlan& plan);

}  // namespace lockstep
