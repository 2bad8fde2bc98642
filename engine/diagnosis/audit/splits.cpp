#include "engine/diagnosis/audit/splits.h"

#include <algorithm>
#include <optional>

#include "engine/base/error.h"
#include "engine/inference/planner/planner.h"
#include "engine/inference/planner/rank_shard.h"

namespace lockstep {
namespace {

/// Three devices for each place are enough, and so few rotations need be looked at.
constexpr int kMostTurns = 4;

std::vector<int> order_after(Rotation rotation, std::span<const Range> hosts) {
  std::vector<int> order;
  for (size_t index = 0; index < hosts.size(); ++index) {
    const Range host = hosts[(index + rotation.hosts) % hosts.size()];
    for (int slot = 0; slot < host.size(); ++slot) order.push_back(host.begin + (slot + rotation.slots) % host.size());
  }
  return order;
}

/// The order that puts the most ranks in places that they have not had. Nothing if none does so for any.
std::optional<Split> freshest_order(std::span<const Range> hosts, std::span<const Split> earlier) {
  std::optional<Split> best;
  int most_moved = 0;
  for (int turn = 0; turn < kMostTurns * kMostTurns; ++turn) {
    const Rotation rotation{turn / kMostTurns, turn % kMostTurns};
    const std::vector<int> order = order_after(rotation, hosts);
    int moved = 0;
    for (size_t place = 0; place < order.size(); ++place) {
      if (std::ranges::none_of(earlier, [&](const Split& split) { return split.order[place] == order[place]; }))
        ++moved;
    }
    if (moved <= most_moved) continue;
    most_moved = moved;
    best = Split{rotation, order};
  }
  return best;
}

Split reshaped(Split split, std::vector<StageChoice> stages, std::vector<int> ratios, std::string description) {
  return {split.rotation, std::move(split.order), std::move(stages), std::move(ratios), std::move(description)};
}

bool can_happen(const Drill& drill, JobPlan plan, const std::vector<StageChoice>& stages) {
  plan.stages.clear();
  StagePlan last;
  for (const StageChoice& stage : stages) {
    last = plan.stages.emplace_back(
        StagePlan{Range{0, stage.ranks}.shifted(last.ranks.end), Range{0, stage.layers}.shifted(last.layers.end)});
  }
  try {
    check_drill(drill, plan);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

std::vector<Range> ranks_of_hosts(std::span<const Host> hosts, const JobPlan& plan) {
  std::vector<Range> ranges;
  Range own;
  for (size_t index = 0; index < hosts.size(); ++index) {
    const Host& host = hosts[index];
    // Two hosts may differ in their port alone.
    const bool has_twin = index + 1 < hosts.size() && hosts[index + 1].name == host.name;
    const auto takes = [&](const RankPlan& rank) {
      if (rank.host != host.name || !has_twin || own.empty()) return rank.host == host.name;
      return host.slots ? own.size() < std::ssize(*host.slots)
                        : rank.device.index > plan.ranks[own.end - 1].device.index;
    };
    for (own.begin = own.end; own.end < std::ssize(plan.ranks) && takes(plan.ranks[own.end]);) ++own.end;
    ranges.push_back(own);
  }
  return ranges;
}

Splits choose_splits(const JobPlan& plan, std::span<const Range> hosts) {
  const int ranks = static_cast<int>(plan.ranks.size());
  std::vector<StageChoice> stages;
  stages.reserve(plan.stages.size());
  for (const StagePlan& stage : plan.stages) stages.push_back({stage.ranks.size(), stage.layers.size()});
  const std::vector<int> ratios = ratios_of(plan.ranks, {0, ranks});

  std::vector<Split> orders{{{}, order_after({}, hosts), stages, ratios, "the job's own split again"}};
  for (const char* description : {"each rank in another's place", "each rank in a third place"}) {
    if (const auto next = freshest_order(hosts, orders)) orders.push_back(reshaped(*next, stages, ratios, description));
  }
  if (ranks == 1) return {orders, {}};

  Splits splits{{orders[1], reshaped(orders[1], {}, {}, "the ranks in another order, split to fit")},
                {orders.begin() + 2, orders.end()}};
  splits.inquiry.push_back(orders[0]);
  splits.inquiry.push_back(reshaped(orders[1], stages, ratios, "each rank in another's place again"));
  const auto add_one_stage = [&](int first, int others, std::string_view shares) {
    std::vector<int> uneven(ranks, others);
    uneven.front() = first;
    for (const Split& order : {orders[0], orders[1]}) {
      splits.inquiry.push_back(reshaped(order, {{ranks, plan.layers()}}, uneven,
                                        fmt::format("one stage, rank {} first, with {}", order.order[0], shares)));
    }
  };
  if (stages.size() > 1 || ratios != std::vector(ranks, ratios.front())) add_one_stage(1, 1, "even shares");
  add_one_stage(3, 1, "a triple share");
  add_one_stage(9, 7, "a slightly larger share");
  return splits;
}

JobOptions options_for(JobOptions options, const JobPlan& plan, const Split& split) {
  options.rotation = split.rotation;
  PlanOptions& fixed = options.plan;
  fixed.type = plan.type;
  fixed.context = plan.context;
  fixed.kv_tokens = plan.kv_tokens;
  fixed.max_sequences = plan.max_sequences;
  fixed.step_tokens = plan.step_tokens;
  fixed.requires_encryption = !plan.is_in_clear();
  fixed.stages.reset();
  fixed.split = split.stages;
  fixed.shard_ratios = split.ratios;

  if (std::optional<Drill>& drill = options.drill) {
    drill->rank = static_cast<int>(std::ranges::find(split.order, drill->rank) - split.order.begin());
    const bool repeats = drill->fault == DrillFault::Miscompute && !split.stages.empty();
    if (!repeats || !can_happen(*drill, plan, split.stages)) drill.reset();
  }
  return options;
}

}  // namespace lockstep
