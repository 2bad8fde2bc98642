#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "engine/api/plan.h"
#include "engine/inference/model/layout.h"

/// Counts a plan's bytes, with the code that allocates them.
namespace lockstep {

/// What a GPU's rank needs of its host's RAM besides offloaded layers: the driver, libraries and loading.
inline constexpr int64_t kHostOverheadBytes = int64_t{1} << 30;

/// A job that merely gains from more memory leaves this part of each device free.
inline constexpr int kDeviceMarginPart = 32;

/// What the rank would take with this layout.
int64_t workspace_bytes(const JobPlan& plan, const RankPlan& rank, const ShardLayout& layout);

/// `led_stages` is the number of stages for the leader, and 0 for any other rank.
int64_t overhead_bytes(const JobPlan& plan, const RankPlan& rank, int led_stages);

/// What the drafter of the layout's model, if it has one, would add to the leader with that layout.
MemoryPlan drafter_memory(const JobPlan& plan, const RankPlan& leader, const ShardLayout& layout);

/// Counts every rank's weights under the plan's split.
void count_weights(const ModelConfig& config, JobPlan& plan);

/// Gives the plan these sizes, and counts all that depends on them.
void resize(const ModelConfig& config, const Capacity& sizes, JobPlan& plan);

/// Offloads the fewest further layers with which each rank fits, or else all that it may: `most_layers[rank]`.
void offload_layers(const ModelConfig& config, std::span<const int> most_layers, JobPlan& plan);

/// Whether every rank is within its device.
bool fits_devices(const JobPlan& plan);

/// Whether every host is within its RAM too.
bool fits(const JobPlan& plan);

/// The one with the least to spare.
const RankPlan& tightest_rank(const JobPlan& plan);

/// "0 (node-a, GPU 0)".
std::string describe_rank(const RankPlan& rank);

/// Which rank or host lacks how much, and what it needs it for.
std::string describe_shortfall(const JobPlan& plan);

/// The pinned memory of all ranks together.
int64_t offloaded_bytes(const JobPlan& plan);

}  // namespace lockstep
