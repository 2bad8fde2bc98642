#pragma once

#include <vector>

#include "engine/inference/checkpoint/checkpoint.h"

namespace lockstep {

/// Replaces each tensor that holds all of a layer's experts by views of the single ones, named as checkpoints name
/// them that store experts one by one: "experts.N.gate_proj.weight", [outputs][inputs].
std::vector<StoredTensor> unstack_experts(std::vector<StoredTensor> tensors);

}  // namespace lockstep
