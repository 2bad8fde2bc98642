#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/inference/model/rope.h"
#include "engine/inference/model/tensor_table.h"
#include "engine/inference/planner/planner.h"
#include "tests/fuzz/target.h"

namespace lockstep::fuzz {
namespace {

int64_t rows_of_mlp(const ModelConfig& config, int ranks) {
  int64_t rows = 0;
  for (int tp_rank = 0; tp_rank < ranks; ++tp_rank) {
    const Shard shard{.layers = {0, 1}, .tp_rank = tp_rank, .ranges = split_evenly(config, ranks)};
    for (const LocalTensor& tensor : tensor_table(config, DType::BFloat16, shard)) {
      require(tensor.bytes() >= 0, "a tensor's size does not overflow");
      if (tensor.key == TensorKey{Module::Up}) rows += tensor.outputs;
    }
  }
  return rows;
}

/// The input's hash chooses the cluster and the options.
void plan(const ModelConfig& config, std::string_view input) {
  const size_t choice = std::hash<std::string_view>()(input);
  const auto chooses = [&](int bit) { return ((choice >> bit) & 1) != 0; };
  const DeviceInfo device{.kind = DeviceKind::Cuda, .total_bytes = int64_t{80} << 30, .free_bytes = int64_t{80} << 30};
  std::vector<Placement> placements{{"a", device}};
  if (chooses(0)) placements.push_back({chooses(1) ? "a" : "b", device});
  const PlanOptions options{.offload = chooses(2), .engine = {.int8_weights = chooses(3)}};

  const JobPlan job = make_plan({std::string(input)}, placements, options);
  require(job.layers() == config.layers, "the stages hold every layer");
  for (const RankPlan& rank : job.ranks) {
    const MemoryPlan& memory = rank.memory;
    require(std::min({memory.weight_bytes, memory.kv_bytes, memory.workspace_bytes}) >= 0, "no size overflows");
    require(job.misfit || memory.total_bytes() <= memory.capacity_bytes, "a plan fits, or says that it does not");
  }
}

const Target kConfigTarget("config", [](std::string_view input) {
  const ModelConfig config = parse_model_config(input);
  require(std::isfinite(config.norm_epsilon), "the norms' epsilon is finite");
  if (config.rope) {
    const auto is_finite = [](float value) { return std::isfinite(value); };
    require(std::ranges::all_of(rope_table(*config.rope, 2, config.rope->size), is_finite), "angles are finite");
  }
  require(rows_of_mlp(config, 3) == config.mlp_size, "the ranks hold each row once");
  if (config.layers <= 6) plan(config, input);  // More take longer, for the same arithmetic.
});

}  // namespace
}  // namespace lockstep::fuzz
