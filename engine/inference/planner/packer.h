#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "engine/api/plan.h"
#include "engine/inference/model/config.h"

namespace lockstep {

/// Searches for a split in which every rank fits, by the bytes that each would take. It is for jobs that the usual
/// split (stages.h) does not hold. What `options` set by hand is kept.
class Packer {
 public:
  /// `plan` gives the ranks and the sizes. Layers are offloaded only if `offloads`.
  Packer(const ModelConfig& config, const PlanOptions& options, JobPlan plan, bool offloads);

  /// The plan with layers and ratios that fit its own groups of ranks. Its memory is still to be counted.
  std::optional<JobPlan> repack();

  /// Groups of ranks that can be packed: within hosts if possible, and the fewest.
  std::optional<std::vector<Range>> regroup(bool may_span_hosts);

  /// The most that one of the plan's stages holds with these ratios.
  int layers_that_fit(Range group, std::vector<int> ratios);

 private:
  /// What a rank has for its layers, before it is given any shard.
  struct Room {
    int64_t device_bytes = 0;
    int64_t pinned_bytes = 0;
  };

  /// So many layers fit a group of ranks with these ratios.
  struct Packing {
    int layers = 0;
    std::vector<int> ratios;
  };

  /// Whether a group starts and ends the model, what its leader would hold, and what each of its ranks offers. Like
  /// groups are packed alike.
  using GroupKey = std::tuple<bool, bool, int64_t, std::vector<std::array<int64_t, 4>>>;

  bool has_room_in_all() const;
  int layers_held(Range group, int rank, Shard shard) const;
  Packing packing_with(Range group, std::vector<int> ratios) const;
  std::optional<std::vector<int>> ratios_for(Range group, int layers) const;
  const Packing& tightest_packing(Range group);
  std::optional<std::vector<Range>> find_groups(bool across_hosts);

  const ModelConfig& config_;
  const PlanOptions& options_;
  JobPlan plan_;
  int most_layers_ = 0;  ///< Of a stage.
  int stages_ = 0;       ///< Of the split that is being tried.
  int split_grain_ = 1;
  int64_t least_bytes_ = 0;  ///< One copy of the weights and of the cache.
  std::vector<Room> rooms_;
  std::map<GroupKey, Packing> packings_;
};

}  // namespace lockstep
