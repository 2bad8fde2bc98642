#include "engine/inference/planner/packer.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "engine/inference/model/layout.h"
#include "engine/inference/planner/bisect.h"
#include "engine/inference/planner/memory.h"
#include "engine/inference/planner/rank_shard.h"
#include "engine/inference/planner/stage_bytes.h"
#include "engine/inference/planner/stages.h"

namespace lockstep {
namespace {

/// A stage's ratios add up to at least this.
constexpr int kFineParts = 8192;

/// Bounds ranks × width² when every grouping is tried, which leaves a job of up to 20 ranks stages of any width.
constexpr double kGroupingEffort = 8192;

/// More than any model has.
constexpr int64_t kEndlessBytes = int64_t{1} << 52;

int64_t pinnable_bytes(const JobPlan& plan, const RankPlan& rank) {
  if (rank.device.host_free_bytes == 0) return kEndlessBytes;
  const int64_t neighbours = std::ranges::count(plan.ranks, rank.host, &RankPlan::host);
  return std::clamp<int64_t>(rank.device.host_free_bytes / neighbours - kHostOverheadBytes, 0, kEndlessBytes);
}

}  // namespace

Packer::Packer(const ModelConfig& config, const PlanOptions& options, JobPlan plan, bool offloads)
    : config_(config), options_(options), plan_(std::move(plan)) {
  const ShardLayout whole(config_, capacity_of(plan_), plan_.engine.quantisation);
  most_layers_ = std::min(config_.layers.size(), whole.max_stage_layers());
  split_grain_ = whole.split_grain();
  least_bytes_ = whole.weight_bytes().resident + whole.cache_bytes();

  const ShardLayout nothing(config_, {.layers = {1, 1}, .fractions = {{0, 0}}}, capacity_of(plan_));
  for (const RankPlan& rank : plan_.ranks) {
    const int64_t taken = workspace_bytes(plan_, rank, nothing) + overhead_bytes(plan_, rank, 0);
    rooms_.push_back({rank.memory.capacity_bytes - taken, offloads ? pinnable_bytes(plan_, rank) : 0});
  }
}

/// No split can do with less than one copy of the weights and of the cache, which spares most jobs the search.
bool Packer::has_room_in_all() const {
  int64_t needed = least_bytes_;
  for (const Room& room : rooms_) {
    if (room.device_bytes < 0) return false;
    needed -= std::min(needed, room.device_bytes + room.pinned_bytes);
  }
  return needed == 0;
}

/// `shard` needs only its fractions.
int Packer::layers_held(Range group, int rank, Shard shard) const {
  const RankPlan& own = plan_.ranks[rank];
  shard.layers = possible_layers(config_, plan_, group);
  shard.quantisation = plan_.engine.quantisation;
  if (shard.layers.empty()) return 0;
  const ShardLayout layout(config_, std::move(shard), capacity_of(plan_));
  const StageBytes bytes(layout);
  const bool leads = layout.ends_model() && rank == group.begin;
  const int64_t room = own.memory.capacity_bytes - layout.end_bytes() - workspace_bytes(plan_, own, layout) -
                       overhead_bytes(plan_, own, leads ? stages_ : 0) -
                       (leads ? drafter_memory(plan_, own, layout).total_bytes() : 0);

  // An offloaded layer leaves its cache and its vectors on the device.
  const LayerBytes largest = layout.largest_layer();
  const int64_t beside_slots = room - kFetchSlots * largest.slot();
  const int64_t pinned_bytes =
      largest.matrices > 0 ? rooms_[rank].pinned_bytes / largest.matrices * largest.matrices : 0;
  return largest_that(0, most_layers_, [&](int layers) {
    const int64_t total = bytes.total(layers);
    return total <= room || (total <= beside_slots + pinned_bytes && bytes.never_offloaded(layers) <= beside_slots);
  });
}

Packer::Packing Packer::packing_with(Range group, std::vector<int> ratios) const {
  Shard shard{.fractions = split_by_ratios(ratios)};
  int layers = config_.layers.size();
  for (; shard.tp_rank < group.size(); ++shard.tp_rank) {
    layers = std::min(layers, layers_held(group, group.begin + shard.tp_rank, shard));
  }
  return {layers, std::move(ratios)};
}

/// Each rank in turn takes all that it can hold, up to a bound. The bound starts at an even share and rises only while
/// that may help, since the widest slice costs every rank memory and time.
std::optional<std::vector<int>> Packer::ratios_for(Range group, int layers) const {
  const int whole = round_up(std::max(kFineParts, group.size()), split_grain_);
  for (int bound = ceil_div(whole, group.size());;) {
    // A gather pads every slot to the widest.
    Shard shard{.fractions = std::vector(group.size(), Fraction{0, bound, whole})};
    std::vector<int> ratios;
    int taken = 0;
    for (int rank = group.begin; rank < group.end; ++rank) {
      const auto holds = [&](int ratio) {
        shard.fractions.front() = {taken, taken + ratio, whole};
        return layers_held(group, rank, shard) >= layers;
      };
      const int most = std::min(bound, whole - taken - (group.end - rank - 1));
      const int ratio = holds(most) ? most : largest_that(0, most - 1, holds);
      if (ratio == 0) return std::nullopt;
      taken += ratios.emplace_back(ratio);
    }
    if (taken == whole) return ratios;
    const auto at_bound = static_cast<int>(std::ranges::count(ratios, bound));
    if (at_bound == 0) return std::nullopt;
    constexpr int kLeastRisePart = 64;
    bound = std::min(whole, bound + std::max(ceil_div(whole - taken, at_bound), bound / kLeastRisePart));
  }
}

const Packer::Packing& Packer::tightest_packing(Range group) {
  const std::vector<int> usual = usual_ratios(options_, plan_.ranks, group);
  const bool is_last = std::cmp_equal(group.end, plan_.ranks.size());
  GroupKey key{group.begin == 0, is_last, is_last ? overhead_bytes(plan_, plan_.ranks[group.begin], stages_) : 0, {}};
  for (int rank = group.begin; rank < group.end; ++rank) {
    std::get<3>(key).push_back({plan_.ranks[rank].memory.capacity_bytes, rooms_[rank].device_bytes,
                                rooms_[rank].pinned_bytes, usual[rank - group.begin]});
  }
  const auto [entry, is_new] = packings_.try_emplace(std::move(key));
  Packing& best = entry->second;
  if (!is_new) return best;

  best = packing_with(group, usual);
  if (group.size() == 1 || !options_.shard_ratios.empty()) return best;
  largest_near(best.layers, most_layers_, [&](int layers) {
    std::optional<std::vector<int>> ratios = ratios_for(group, layers);
    if (ratios) best = {layers, std::move(*ratios)};
    return ratios.has_value();
  });
  return best;
}

int Packer::layers_that_fit(Range group, std::vector<int> ratios) {
  stages_ = static_cast<int>(plan_.stages.size());
  return packing_with(group, std::move(ratios)).layers;
}

std::optional<JobPlan> Packer::repack() {
  if (!has_room_in_all()) return std::nullopt;
  stages_ = static_cast<int>(plan_.stages.size());
  const auto suffice = [&](const std::vector<int>& most_layers) {
    if (!options_.split.empty()) {
      return std::ranges::equal(most_layers, options_.split, std::greater_equal(), {}, &StageChoice::layers);
    }
    return std::ranges::min(most_layers) > 0 &&
           std::reduce(most_layers.begin(), most_layers.end()) >= config_.layers.size();
  };

  std::vector<int> usual_layers;
  for (const StagePlan& stage : plan_.stages) {
    usual_layers.push_back(packing_with(stage.ranks, usual_ratios(options_, plan_.ranks, stage.ranks)).layers);
  }
  std::vector<int> most_layers = usual_layers;
  if (!suffice(most_layers)) {
    std::ranges::transform(plan_.stages, most_layers.begin(),
                           [&](const StagePlan& stage) { return tightest_packing(stage.ranks).layers; });
    if (!suffice(most_layers)) return std::nullopt;
  }

  JobPlan packed = plan_;
  if (options_.split.empty()) deal_layers(config_, most_layers, packed);
  for (size_t index = 0; index < packed.stages.size(); ++index) {
    const StagePlan& stage = packed.stages[index];
    if (stage.layers.size() > usual_layers[index]) {
      set_ratios(tightest_packing(stage.ranks).ratios, stage.ranks, packed);
    }
  }
  return packed;
}

std::optional<std::vector<Range>> Packer::regroup(bool may_span_hosts) {
  if (!has_room_in_all()) return std::nullopt;
  std::optional<std::vector<Range>> groups = find_groups(false);
  return groups || !may_span_hosts ? groups : find_groups(true);
}

std::optional<std::vector<Range>> Packer::find_groups(bool across_hosts) {
  /// The most layers that the ranks before some rank hold in so many stages, and where the last of these begins.
  struct Prefix {
    int layers = -1;
    int last_begin = 0;
  };
  const int ranks = static_cast<int>(plan_.ranks.size());
  const int widest = std::max(1, static_cast<int>(std::sqrt(kGroupingEffort / ranks)));
  const int most_stages = options_.stages.value_or(std::min(ranks, config_.max_stages()));
  std::vector prefixes(most_stages + 1, std::vector<Prefix>(ranks + 1));  // [stages][end]
  prefixes[0][0].layers = 0;

  for (int stages = 1; stages <= most_stages; ++stages) {
    stages_ = stages;
    for (int begin = 0; begin < ranks; ++begin) {
      const int before = prefixes[stages - 1][begin].layers;
      for (int end = begin + 1; before >= 0 && end <= std::min(ranks, begin + widest); ++end) {
        if (!across_hosts && plan_.spans_hosts({begin, end})) break;
        if (stages == most_stages && end < ranks) continue;
        const int held = tightest_packing({begin, end}).layers;
        if (held > 0 && before + held > prefixes[stages][end].layers) prefixes[stages][end] = {before + held, begin};
      }
    }
    if (prefixes[stages][ranks].layers < config_.layers.size() || stages != options_.stages.value_or(stages)) continue;
    std::vector<Range> groups(stages);
    for (int stage = stages, end = ranks; stage > 0; end = groups[--stage].begin) {
      groups[stage - 1] = {prefixes[stage][end].last_begin, end};
    }
    return groups;
  }
  return std::nullopt;
}

}  // namespace lockstep
