#include "engine/inference/model/shard.h"

#include <algorithm>
#include <numeric>

namespace lockstep {

std::vector<ShardRanges> split_by_portions(const ModelConfig& config, std::span<const int> portions) {
  const int64_t whole = std::accumulate(portions.begin(), portions.end(), int64_t{0});
  int64_t before = 0;
  std::vector<ShardRanges> ranges;
  ranges.reserve(portions.size());
  for (const int portion : portions) {
    const auto part_of = [&](int total, int unit) {
      const auto boundary = [&](int64_t at) {
        return std::min(total, static_cast<int>(ceil_div(ceil_div(total, unit) * at, whole)) * unit);
      };
      return Range{boundary(before), boundary(before + portion)};
    };
    const Range heads = part_of(config.query_heads, 1);
    const int first_kv_head = heads.begin / config.group_size();
    ranges.push_back({
        .query_heads = heads,
        .kv_heads = {first_kv_head, heads.empty() ? first_kv_head : ceil_div(heads.end, config.group_size())},
        .hidden = part_of(config.hidden_size, kTile),
        .mlp = part_of(config.mlp_size, kTile),
        .vocabulary = part_of(config.vocabulary, kTile),
    });
    before += portion;
  }
  return ranges;
}

std::vector<ShardRanges> split_evenly(const ModelConfig& config, int ranks) {
  return split_by_portions(config, std::vector(ranks, 1));
}

}  // namespace lockstep
