#include "engine/inference/planner/balance.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/inference/planner/memory.h"
#include "engine/inference/planner/packer.h"
#include "engine/inference/planner/rank_shard.h"
#include "engine/inference/planner/speed.h"
#include "engine/inference/planner/stages.h"
#include "engine/inference/planner/traffic.h"

namespace lockstep {
namespace {

/// Times that differ by no more than measurements do become equal, so that like devices get like work.
std::vector<double> without_noise(std::vector<double> times) {
  constexpr double kNoise = 1.12;
  std::vector<double> sorted = times;
  std::ranges::sort(sorted);
  std::vector<double> classes;
  for (const double time : sorted) {
    if (classes.empty() || time > kNoise * classes.back()) classes.push_back(time);
  }
  for (double& time : times) time = *std::prev(std::ranges::upper_bound(classes, time));
  return times;
}

/// The stage's ratios, moved by this share of the way to those that its ranks' speeds ask for.
std::vector<int> ratios_towards_speed(const JobPlan& plan, Range group, const StepLoad& load, double way) {
  constexpr double kParts = 64;
  std::vector<double> speeds;
  for (int rank = group.begin; rank < group.end; ++rank)
    speeds.push_back(seconds_per_weight(plan, plan.ranks[rank], load));
  speeds = without_noise(speeds);
  for (double& speed : speeds) speed = 1 / speed;
  std::vector<int> ratios = ratios_of(plan.ranks, group);
  const double all_speeds = std::reduce(speeds.begin(), speeds.end());
  const double all_ratios = std::reduce(ratios.begin(), ratios.end(), 0.0);
  int divisor = 0;
  for (size_t rank = 0; rank < ratios.size(); ++rank) {
    const double share = std::lerp(ratios[rank] / all_ratios, speeds[rank] / all_speeds, way);
    ratios[rank] = std::max(1, static_cast<int>(std::lround(share * kParts * group.size())));
    divisor = std::gcd(divisor, ratios[rank]);
  }
  for (int& ratio : ratios) ratio /= divisor;
  return ratios;
}

/// Sets the ratios that are nearest to the speeds and still hold the model. Returns the layers that each stage holds.
std::optional<std::vector<int>> share_stages(const ModelConfig& config, const PlanOptions& options,
                                             const StepLoad& load, Packer& packer, JobPlan& plan) {
  for (const double way : {1.0, 0.75, 0.5, 0.25, 0.0}) {
    JobPlan shared = plan;
    std::vector<int> most_layers;
    for (const StagePlan& stage : plan.stages) {
      if (options.shard_ratios.empty() && way > 0) {
        set_ratios(ratios_towards_speed(plan, stage.ranks, load, way), stage.ranks, shared);
      }
      most_layers.push_back(packer.layers_that_fit(stage.ranks, ratios_of(shared.ranks, stage.ranks)));
    }
    if (std::ranges::min(most_layers) == 0 ||
        std::reduce(most_layers.begin(), most_layers.end()) < config.layers.size())
      continue;
    plan = std::move(shared);
    return most_layers;
  }
  return std::nullopt;
}

}  // namespace

std::optional<JobPlan> balance_by_speed(const ModelConfig& config, const PlanOptions& options, JobPlan plan,
                                        const JobPlan& sized, int kv_tokens) {
  const bool for_latency = options.tune_for == Tuning::Latency;
  const StepLoad load = for_latency ? StepLoad{} : step_of(plan, typical_batch(sized));
  for (RankPlan& rank : plan.ranks) rank.offloaded_layers = 0;

  JobPlan with_margins = plan;
  with_margins.kv_tokens = kv_tokens;
  for (RankPlan& rank : with_margins.ranks)
    rank.memory.capacity_bytes -= rank.memory.capacity_bytes / kDeviceMarginPart;
  Packer packer(config, options, std::move(with_margins), /*offloads=*/false);
  const std::optional<std::vector<int>> most_layers = share_stages(config, options, load, packer, plan);
  if (!most_layers) return std::nullopt;

  count_weights(config, plan);
  plan.links = plan_links(config, plan, /*encrypts_gathers=*/true);
  std::vector<double> layer_seconds;
  std::vector<double> rest_seconds;
  for (int stage = 0; stage < std::ssize(plan.stages); ++stage) {
    const StageTime time = time_stage(plan, stage, load);
    layer_seconds.push_back(time.layers_seconds / plan.stages[stage].layers.size());
    rest_seconds.push_back(time.rest_seconds);
  }
  layer_seconds = without_noise(layer_seconds);
  deal_layers(config, *most_layers, plan, [&](int stage, int layers) {
    return for_latency ? layer_seconds[stage] : rest_seconds[stage] + layers * layer_seconds[stage];
  });
  return plan;
}

}  // namespace lockstep
