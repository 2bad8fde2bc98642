#include "engine/inference/planner/fitting.h"

#include <algorithm>

#include "engine/inference/planner/bisect.h"
#include "engine/inference/planner/memory.h"
#include "engine/inference/planner/rank_shard.h"
#include "engine/inference/planner/sizes.h"

namespace lockstep {
namespace {

/// Like largest_that(), in whole pages between the two ends.
template <typename Predicate>
int most_that_fit(int least, int most, Predicate fits_with) {
  const auto tokens_of = [&](int pages) { return std::clamp(pages * kPageTokens, least, most); };
  return tokens_of(largest_that(least / kPageTokens, ceil_div(most, kPageTokens),
                                [&](int pages) { return fits_with(tokens_of(pages)); }));
}

/// Takes from each rank what a job that merely gains from memory must leave to others.
void keep_margins(JobPlan& plan) {
  constexpr int kPinnedMarginPart = 8;
  for (RankPlan& rank : plan.ranks) {
    MemoryPlan& memory = rank.memory;
    memory.capacity_bytes -= memory.capacity_bytes / kDeviceMarginPart;
    rank.device.host_free_bytes -= rank.device.host_free_bytes / kPinnedMarginPart;
    if (rank.device.kind == DeviceKind::Cpu) {
      // RAM also serves the page cache and every other program, so half of what is spare stays free.
      const int64_t spare_bytes = rank.device.free_bytes / ranks_on_device(plan, rank.rank) - memory.total_bytes();
      memory.capacity_bytes = std::min(memory.capacity_bytes, memory.total_bytes() + spare_bytes / 2);
    }
  }
}

}  // namespace

void fit_sizes(const ModelConfig& config, const PlanOptions& options, const Capacity& wanted, JobPlan& plan) {
  const auto fits_with = [&](int tokens) {
    resize(config, lowered_sizes(wanted, options, tokens), plan);
    return fits_devices(plan);
  };
  const int least = fewest_tokens(wanted, options);
  const int most = std::max(wanted.context, wanted.kv_tokens);
  count_weights(config, plan);
  if (fits_with(most)) return;
  if (options.offload && uses_gpus(plan) && !fits_with(useful_tokens(wanted, options))) {
    offload_layers(config, std::vector(plan.ranks.size(), config.layers.size()), plan);
  }
  fits_with(fits_with(least) ? most_that_fit(least, most, fits_with) : wanted.context);
  if (!fits(plan)) plan.misfit = describe_shortfall(plan);
}

void grow_sizes(const ModelConfig& config, const PlanOptions& options, JobPlan& plan) {
  if (options.tune_for == Tuning::Latency && !options.fills_memory) return;
  const bool takes_all = options.fills_memory && !options.kv_tokens;
  JobPlan base = plan;
  if (!takes_all) keep_margins(base);

  // A step costs the same copies for one sequence as for hundreds. So a rank that offloads anyway gains from trading
  // more layers for cache, as long as that slows its steps by no more than half.
  std::vector<int> most_offloaded;
  for (const RankPlan& rank : plan.ranks) most_offloaded.push_back(rank.offloaded_layers * 3 / 2);
  const bool offloads_more = !takes_all && offloaded_bytes(plan) > 0;

  const auto grown = [&](int tokens, int load_tokens) {
    JobPlan trial = base;
    resize(config, raised_sizes(config, options, base, tokens, load_tokens), trial);
    if (offloads_more) offload_layers(config, most_offloaded, trial);
    return trial;
  };

  // The whole context comes first, then sequences with the cache that they need, and then more cache.
  const int most = most_tokens(config, options, plan);
  const int whole = std::min(options.context.value_or(config.max_positions), most);
  const int least = fits(grown(whole, 0)) ? whole : 0;
  const int load = most_that_fit(0, most, [&](int tokens) { return fits(grown(std::max(least, tokens), tokens)); });
  const int cache = most_that_fit(std::max(least, load), most, [&](int tokens) { return fits(grown(tokens, load)); });
  const JobPlan best = grown(cache, load);
  if (!fits(best)) return;

  for (RankPlan& rank : plan.ranks) rank.offloaded_layers = best.ranks[rank.rank].offloaded_layers;
  count_weights(config, plan);
  resize(config, capacity_of(best), plan);
}

}  // namespace lockstep
