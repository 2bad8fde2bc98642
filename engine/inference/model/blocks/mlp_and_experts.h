#pragma once

#include "engine/inference/model/blocks/experts.h"
#include "engine/inference/model/blocks/mlp.h"

namespace lockstep {

/// An MLP and experts side by side. The update is the sum of their results, each after a norm of its own.
struct MlpAndExpertsSpec {
  MlpSpec mlp;  ///< It reads the block's input.
  NormSpec mlp_output_norm;

  ExpertsSpec experts;
  NormSpec router_norm;  ///< Of the residual stream, as the next one is. It also divides by the root of its size.
  NormSpec experts_input_norm;
  NormSpec experts_output_norm;

  bool operator==(const MlpAndExpertsSpec&) const = default;
};

/// Refuses sizes that cannot run, as bad input.
void check(const MlpAndExpertsSpec& spec);

std::vector<StoredModule*> matrices_of(MlpAndExpertsSpec& spec);

void lay_out(const MlpAndExpertsSpec& spec, const BlockContext& context, BlockLayout& layout);

}  // namespace lockstep
