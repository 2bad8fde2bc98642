#include "engine/inference/planner/shape_check.h"

#include <fmt/core.h>

#include "engine/base/units.h"
#include "engine/inference/backend/shape_limits.h"
#include "engine/inference/planner/rank_shard.h"

namespace lockstep {

std::optional<std::string> exceeded_limit(const ModelConfig& config, const JobPlan& plan) {
  const ShardLayout whole(config);
  for (const StagePlan& stage : plan.stages) {
    if (stage.layers.size() > whole.max_stage_layers()) {
      return fmt::format("A stage may have {} layers, not {}. Use more ranks and stages.", whole.max_stage_layers(),
                         format_count(stage.layers.size()));
    }
    if (uses_gpus(plan) && stage.ranks.size() > kMaxStageGpus) {
      return fmt::format("A stage may have {} GPUs, not {}. Use more stages.", kMaxStageGpus, stage.ranks.size());
    }
  }
  if (!uses_gpus(plan)) return std::nullopt;

  const auto refusal = [](std::string_view what, int size, int limit, std::string_view remedy) {
    return fmt::format("The model has {} of {}, and the limit on a GPU is {}. Use {}.", what, format_count(size),
                       format_count(limit), remedy);
  };
  if (config.hidden_size > kMaxGpuHiddenSize) {
    return refusal("a hidden size", config.hidden_size, kMaxGpuHiddenSize, "--device cpu");
  }
  if (const auto& embeddings = config.embedding.for_layers) {
    const int width = embeddings->columns_of(embeddings->layers - 1, config.hidden_size).end;
    if (width > kMaxGpuHiddenSize)
      return refusal("embeddings for each token", width, kMaxGpuHiddenSize, "--device cpu");
  }
  if (config.vocabulary() > kMaxGpuVocabulary) {
    return refusal("a vocabulary", config.vocabulary(), kMaxGpuVocabulary, "--device cpu");
  }
  const int inputs = whole.work_limits().gemm_inputs;
  if (plan.type != DType::Float32 && inputs > kMaxGpuLinearInputs) {
    return refusal("a linear layer with an input size", inputs, kMaxGpuLinearInputs, "--dtype float32 or --device cpu");
  }
  return std::nullopt;
}

}  // namespace lockstep
