#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engine/inference/model/config.h"
#include "engine/inference/planner/planner.h"

/// The usual split of a model, which balances the ranks' work and asks nothing of their exact bytes.
namespace lockstep {

/// Ranks of each host, in order.
std::vector<Range> ranks_by_host(std::span<const Placement> placements);

/// Groups ranks into `count` stages, with gathers inside a host wherever the count allows.
std::vector<Range> group_ranks(std::span<const Placement> placements, int count);
std::vector<Range> groups_by_hand(std::span<const StageChoice> split);

/// Those that `options` give. Otherwise even ones, or for GPUs that are not alike, in proportion to their capacities.
std::vector<int> usual_ratios(const PlanOptions& options, const std::vector<RankPlan>& ranks, Range group);
void set_ratios(std::span<const int> ratios, Range group, JobPlan& plan);

/// Of giving a stage its so-manyth layer.
using LayerCost = std::function<double(int stage, int layers)>;

/// Shares out the layers, up to `most_layers` for each stage. Each goes where it costs least, and among equals so that
/// the fullest device is as empty as can be.
void deal_layers(const ModelConfig& config, std::span<const int> most_layers, JobPlan& plan,
                 const LayerCost& cost = nullptr);

/// Makes each group a stage, with the usual ratios and its layers. Each rank of the plan needs its device and
/// capacity.
void split_model(const ModelConfig& config, const PlanOptions& options, std::span<const Range> groups, JobPlan& plan);

/// All the layers of which a stage of these ranks could get any. They reach an end of the model only if it does.
Range possible_layers(const ModelConfig& config, const JobPlan& plan, Range group);

}  // namespace lockstep
