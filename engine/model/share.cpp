#include "engine/model/share.h"

#include <algorithm>

namespace lockstep {
namespace {

Range even_part(int total, int unit, int index, int parts) {
  const int64_t units = ceil_div(total, unit);
  const auto boundary = [&](int part) {
    return std::min(total, static_cast<int>(ceil_div<int64_t>(units * part, parts)) * unit);
  };
  return {boundary(index), boundary(index + 1)};
}

}  // namespace

std::vector<Slices> split_evenly(const ModelConfig& config, int ranks) {
  std::vector<Slices> members;
  members.reserve(ranks);
  for (int index = 0; index < ranks; ++index) {
    const Range heads = even_part(config.query_heads, 1, index, ranks);
    const int first_kv_head = heads.begin / config.group_size();
    members.push_back({
        .query_heads = heads,
        .kv_heads = {first_kv_head, heads.empty() ? first_kv_head : ceil_div(heads.end, config.group_size())},
        .hidden = even_part(config.hidden_size, kTile, index, ranks),
        .mlp = even_part(config.mlp_size, kTile, index, ranks),
        .vocabulary = even_part(config.vocabulary, kTile, index, ranks),
    });
  }
  return members;
}

}  // namespace lockstep
