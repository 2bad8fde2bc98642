#include "engine/inference/planner/packer.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "engine/inference/backend/shape_limits.h"
#include "engine/inference/model/tensor_table.h"
#include "engine/inference/planner/bisect.h"
#include "engine/inference/planner/memory.h"
#include "engine/inference/planner/rank_shard.h"
#include "engine/inference/planner/stages.h"

namespace lockstep {
namespace {

/// A stage is shared out in at least this many portions.
constexpr int kFinePortions = 8192;

/// Bounds ranks × width² when every grouping is tried, which leaves a job of up to 20 ranks stages of any width.
constexpr double kGroupingEffort = 8192;

/// More than any model has.
constexpr int64_t kEndlessBytes = int64_t{1} << 52;

int64_t pinnable_bytes(const JobPlan& plan, const RankPlan& rank) {
  if (rank.device.host_free_bytes == 0) return kEndlessBytes;
  const int64_t neighbours = std::ranges::count(plan.ranks, rank.host, &RankPlan::host);
  return std::clamp<int64_t>(rank.device.host_free_bytes / neighbours - kHostOverheadBytes, 0, kEndlessBytes);
}

/// The slices of the widest rank in a stage, moved to the end of each layer. A gather pads every slot to these.
ShardRanges widest_slices(const ModelConfig& config, int portion, int whole) {
  const ShardRanges first = split_by_portions(config, std::array{portion, whole - portion}).front();
  const auto ending_at = [](Range range, int end) { return range.shifted(end - range.end); };
  return {.query_heads = ending_at(first.query_heads, config.query_heads),
          .hidden = ending_at(first.hidden, config.hidden_size),
          .mlp = ending_at(first.mlp, config.mlp_size),
          .vocabulary = ending_at(first.vocabulary, config.vocabulary)};
}

}  // namespace

Packer::Packer(const ModelConfig& config, const PlanOptions& options, JobPlan plan, bool offloads)
    : config_(config), options_(options), plan_(std::move(plan)), one_layer_(config) {
  one_layer_.layers = 1;
  const Shard nothing{.layers = {1, 1}, .ranges = {ShardRanges{}}};
  for (const RankPlan& rank : plan_.ranks) {
    const int64_t taken = workspace_bytes(config_, plan_, rank, nothing) + overhead_bytes(plan_, rank, false);
    rooms_.push_back({rank.memory.capacity_bytes - taken, offloads ? pinnable_bytes(plan_, rank) : 0});
  }
}

/// No split can do with less than one copy of the weights and of the cache, which spares most jobs the search.
bool Packer::has_room_in_all() const {
  const Shard all{
      .layers = {0, config_.layers}, .ranges = split_evenly(config_, 1), .int8_weights = plan_.engine.int8_weights};
  int64_t needed = count_bytes(tensor_table(config_, plan_.type, all)).resident +
                   config_.layers * layer_cache_bytes(config_, all, capacity_of(plan_));
  for (const Room& room : rooms_) {
    if (room.device_bytes < 0) return false;
    needed -= std::min(needed, room.device_bytes + room.pinned_bytes);
  }
  return needed == 0;
}

/// Layers are alike, so the rank's bytes are counted with one. `shard` needs only its slices.
int Packer::layers_held(Range group, int rank, Shard shard) const {
  const bool starts = group.begin == 0;
  const bool ends = std::cmp_equal(group.end, plan_.ranks.size());
  const ModelConfig& model = starts && ends ? one_layer_ : config_;
  shard.layers = Range{0, 1}.shifted(starts ? 0 : ends ? model.layers - 1 : 1);
  shard.int8_weights = plan_.engine.int8_weights;

  const RankPlan& own = plan_.ranks[rank];
  int64_t room = own.memory.capacity_bytes - workspace_bytes(model, plan_, own, shard) -
                 overhead_bytes(plan_, own, ends && rank == group.begin);
  int64_t layer_bytes = layer_cache_bytes(model, shard, capacity_of(plan_));
  const std::vector<LocalTensor> table = tensor_table(model, plan_.type, shard);
  for (const LocalTensor& tensor : table) {
    if (tensor.key.is_in_layer()) {
      layer_bytes += tensor.bytes();
    } else {
      room -= tensor.bytes();
    }
  }

  int64_t layers = room / layer_bytes;
  if (const int64_t matrix_bytes = count_bytes(table).layer; matrix_bytes > 0) {
    // An offloaded layer leaves its cache and its vectors on the device.
    room -= kFetchSlots * matrix_bytes;
    const int64_t pinned_bytes = rooms_[rank].pinned_bytes / matrix_bytes * matrix_bytes;
    layers = std::max(layers, std::min((room + pinned_bytes) / layer_bytes, room / (layer_bytes - matrix_bytes)));
  }
  return static_cast<int>(std::clamp<int64_t>(layers, 0, std::min(config_.layers, kMaxStageLayers)));
}

Packer::Packing Packer::packing_with(Range group, std::vector<int> portions) const {
  Shard shard{.ranges = split_by_portions(config_, portions)};
  int layers = config_.layers;
  for (; shard.tp_rank < group.size(); ++shard.tp_rank) {
    layers = std::min(layers, layers_held(group, group.begin + shard.tp_rank, shard));
  }
  return {layers, std::move(portions)};
}

/// Each rank in turn takes all that it can hold, up to a bound. The bound starts at an even share and rises only while
/// that may help, since the widest slice costs every rank memory and time.
std::optional<std::vector<int>> Packer::portions_for(Range group, int layers) const {
  const int whole = round_up(std::max(kFinePortions, group.size()), config_.query_heads);
  for (int bound = ceil_div(whole, group.size());;) {
    Shard shard{.ranges = std::vector(group.size(), widest_slices(config_, bound, whole))};
    std::vector<int> portions;
    int taken = 0;
    for (int rank = group.begin; rank < group.end; ++rank) {
      const auto holds = [&](int portion) {
        shard.ranges.front() = split_by_portions(config_, std::array{taken, portion, whole - taken - portion})[1];
        return layers_held(group, rank, shard) >= layers;
      };
      const int most = std::min(bound, whole - taken - (group.end - rank - 1));
      const int portion = holds(most) ? most : largest_that(0, most - 1, holds);
      if (portion == 0) return std::nullopt;
      taken += portions.emplace_back(portion);
    }
    if (taken == whole) return portions;
    const auto at_bound = static_cast<int>(std::ranges::count(portions, bound));
    if (at_bound == 0) return std::nullopt;
    constexpr int kLeastRisePart = 64;
    bound = std::min(whole, bound + std::max(ceil_div(whole - taken, at_bound), bound / kLeastRisePart));
  }
}

const Packer::Packing& Packer::tightest_packing(Range group) {
  const std::vector<int> usual = usual_portions(options_, plan_.ranks, group);
  GroupKey key{group.begin == 0, std::cmp_equal(group.end, plan_.ranks.size()), {}};
  for (int rank = group.begin; rank < group.end; ++rank) {
    std::get<2>(key).push_back({plan_.ranks[rank].memory.capacity_bytes, rooms_[rank].device_bytes,
                                rooms_[rank].pinned_bytes, usual[rank - group.begin]});
  }
  const auto [entry, is_new] = packings_.try_emplace(std::move(key));
  Packing& best = entry->second;
  if (!is_new) return best;

  best = packing_with(group, usual);
  if (group.size() == 1 || !options_.portions.empty()) return best;
  largest_near(best.layers, std::min(config_.layers, kMaxStageLayers), [&](int layers) {
    std::optional<std::vector<int>> portions = portions_for(group, layers);
    if (portions) best = {layers, std::move(*portions)};
    return portions.has_value();
  });
  return best;
}

std::optional<JobPlan> Packer::repack() {
  if (!has_room_in_all()) return std::nullopt;
  const auto suffice = [&](const std::vector<int>& most_layers) {
    if (!options_.split.empty()) {
      return std::ranges::equal(most_layers, options_.split, std::greater_equal(), {}, &StageChoice::layers);
    }
    return std::ranges::min(most_layers) > 0 && std::reduce(most_layers.begin(), most_layers.end()) >= config_.layers;
  };

  std::vector<int> usual_layers;
  for (const StagePlan& stage : plan_.stages) {
    usual_layers.push_back(packing_with(stage.ranks, usual_portions(options_, plan_.ranks, stage.ranks)).layers);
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
      set_portions(tightest_packing(stage.ranks).portions, stage.ranks, packed);
    }
  }
  return packed;
}

std::optional<std::vector<Range>> Packer::regroup() {
  if (!has_room_in_all()) return std::nullopt;
  std::optional<std::vector<Range>> groups = find_groups(false);
  return groups ? groups : find_groups(true);
}

std::optional<std::vector<Range>> Packer::find_groups(bool across_hosts) {
  /// The most layers that the ranks before some rank hold in so many stages, and where the last of these begins.
  struct Prefix {
    int layers = -1;
    int last_begin = 0;
  };
  const int ranks = static_cast<int>(plan_.ranks.size());
  const int widest = std::max(1, static_cast<int>(std::sqrt(kGroupingEffort / ranks)));
  const int most_stages = options_.stages.value_or(std::min(ranks, config_.layers));
  std::vector prefixes(most_stages + 1, std::vector<Prefix>(ranks + 1));  // [stages][end]
  prefixes[0][0].layers = 0;

  for (int stages = 1; stages <= most_stages; ++stages) {
    for (int begin = 0; begin < ranks; ++begin) {
      const int before = prefixes[stages - 1][begin].layers;
      for (int end = begin + 1; before >= 0 && end <= std::min(ranks, begin + widest); ++end) {
        if (!across_hosts && plan_.ranks[end - 1].host != plan_.ranks[begin].host) break;
        if (stages == most_stages && end < ranks) continue;
        const int held = tightest_packing({begin, end}).layers;
        if (held > 0 && before + held > prefixes[stages][end].layers) prefixes[stages][end] = {before + held, begin};
      }
    }
    if (prefixes[stages][ranks].layers < config_.layers || stages != options_.stages.value_or(stages)) continue;
    std::vector<Range> groups(stages);
    for (int stage = stages, end = ranks; stage > 0; end = groups[--stage].begin) {
      groups[stage - 1] = {prefixes[stage][end].last_begin, end};
    }
    return groups;
  }
  return std::nullopt;
}

}  // namespace lockstep
