#pragma once

#include <vector>

#include <fmt/core.h>

#include "engine/diagnosis/verdicts/diagnose.h"

namespace lockstep::test {

/// A job with that many ranks in each stage. Ranks lie two to a host: node-a, node-b, …
inline JobPlan plan_of(const std::vector<int>& stage_sizes, DeviceKind device, int layers_per_stage) {
  JobPlan plan;
  for (const int size : stage_sizes) {
    const int stage = static_cast<int>(plan.stages.size());
    const int first = static_cast<int>(plan.ranks.size());
    plan.stages.push_back({{first, first + size}, Range{stage, stage + 1}.scaled(layers_per_stage)});
    for (int rank = first; rank < first + size; ++rank) {
      plan.ranks.push_back({rank,
                            rank < 52 ? fmt::format("node-{:c}", 'a' + rank / 2) : fmt::format("node-{}", rank / 2),
                            {.kind = device, .index = rank % 2},
                            stage});
    }
  }
  return plan;
}

/// What a rank announces for a step.
inline std::vector<Record> collectives_of(const JobPlan& plan, int rank, int64_t step) {
  const int stage = plan.ranks[rank].stage;
  const Range layers = plan.stages[stage].layers;
  int64_t number =
      step * (int64_t{4} * plan.layers() + std::ssize(plan.stages) + 1) + int64_t{4} * layers.begin + stage;
  std::vector<Record> records;
  const auto add = [&](Site site, CollectiveKind kind = CollectiveKind::AllGather) {
    records.push_back({number++, step, 4096, site, kind});
  };
  stage == 0 ? add({SiteKind::Embedding}) : add({SiteKind::StageInput, stage}, CollectiveKind::Receive);
  for (int layer = layers.begin; layer < layers.end; ++layer) {
    for (const SiteKind kind :
         {SiteKind::AttentionHeads, SiteKind::AttentionOutput, SiteKind::MlpHidden, SiteKind::MlpOutput}) {
      add({kind, layer});
    }
  }
  if (layers.end == plan.layers()) {
    add({SiteKind::Logits});
  } else if (rank == plan.stages[stage].ranks.begin) {
    add({SiteKind::StageInput, stage + 1}, CollectiveKind::Send);
  }
  return records;
}

}  // namespace lockstep::test
