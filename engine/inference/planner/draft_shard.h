#pragma once

#include "engine/api/plan.h"
#include "engine/inference/model/layout.h"

/// A drafter on the leader's device. The planner counts its bytes from these, and the leader allocates from them.
namespace lockstep {

/// All of `drafter`, beside the leader's part of the model.
ShardLayout draft_layout(const ModelConfig& drafter, const ShardLayout& leader);

/// The model's latest hidden states, which a draft layer has yet to read. It has no rows for a draft model.
BufferSpec hidden_state_ring(const ModelConfig& drafter, const ShardLayout& leader);

}  // namespace lockstep
