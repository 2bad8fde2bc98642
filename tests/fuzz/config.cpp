#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/inference/model/blocks/rope.h"
#include "engine/inference/model/layout.h"
#include "engine/inference/planner/planner.h"
#include "tests/fuzz/target.h"

namespace lockstep::fuzz {
namespace {

/// Those of the first layer's matrices that the ranks of a stage do not hold twice.
int64_t output_rows(const ModelConfig& config, int ranks) {
  int64_t rows = 0;
  for (int tp_rank = 0; tp_rank < ranks; ++tp_rank) {
    const ShardLayout layout(config, {.layers = {0, 1}, .tp_rank = tp_rank, .fractions = split_evenly(ranks)}, {});
    for (const LocalTensor& tensor : layout.tensors()) {
      require(tensor.bytes() >= 0, "a tensor's size does not overflow");
      if (tensor.role == "up" || tensor.role == kOutputRole) rows += tensor.outputs();
    }
  }
  return rows;
}

void check_constants(const BlockLayout& block) {
  if (block.residual.norm) require(std::isfinite(block.residual.norm->epsilon), "the norms' epsilon is finite");
  for (const BufferSpec& buffer : block.buffers) {
    if (!buffer.rope) continue;
    const auto is_finite = [](float value) { return std::isfinite(value); };
    require(std::ranges::all_of(rope_table(*buffer.rope, 2, buffer.rope->size), is_finite), "angles are finite");
  }
}

/// The input's hash chooses the cluster and the options.
void plan(const ModelConfig& config, std::string_view input) {
  const size_t choice = std::hash<std::string_view>()(input);
  const auto chooses = [&](int bit) { return ((choice >> bit) & 1) != 0; };
  const DeviceInfo device{.kind = DeviceKind::Cuda, .total_bytes = int64_t{80} << 30, .free_bytes = int64_t{80} << 30};
  std::vector<Placement> placements{{"a", device}};
  if (chooses(0)) placements.push_back({chooses(1) ? "a" : "b", device});
  const PlanOptions options{.offload = chooses(2),
                            .engine = {.quantisation = chooses(3) ? Quantisation::Int8 : Quantisation::None}};

  const JobPlan job = make_plan({std::string(input)}, placements, options);
  require(job.layers() == config.layers.size(), "the stages hold every layer");
  for (const RankPlan& rank : job.ranks) {
    const MemoryPlan& memory = rank.memory;
    require(std::min({memory.weight_bytes, memory.kv_bytes, memory.workspace_bytes}) >= 0, "no size overflows");
    require(job.misfit || memory.total_bytes() <= memory.capacity_bytes, "a plan fits, or says that it does not");
  }
}

const Target kConfigTarget("config", [](std::string_view input) {
  const ModelConfig config = parse_model_config(input);
  const ShardLayout whole(config);
  for (const BlockLayout* block : whole.distinct_blocks()) check_constants(*block);
  require(output_rows(config, 3) == output_rows(config, 1), "the ranks hold each row once");
  if (config.layers.size() <= 6) plan(config, input);  // More take longer, for the same arithmetic.
});

}  // namespace
}  // namespace lockstep::fuzz
