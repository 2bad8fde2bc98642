#pragma once

#include <vector>

#include "engine/inference/model/blocks/block_layout.h"

namespace lockstep {

/// How a draft layer starts its residual stream: from a token's embedding and the final hidden state of the token
/// before it, each normalised, side by side through one matrix. It runs on one rank.
struct DraftInputSpec {
  NormSpec embedding_norm;
  NormSpec hidden_norm;
  StoredModule projection;

  /// Where a step finds each row's hidden state.
  static BufferSpec hidden_states(int hidden_size, const Capacity& capacity) {
    return {"hidden_states", DType::Float32, capacity.step_tokens, hidden_size};
  }
};

/// For a layout that has the table "tokens".
void lay_out(const DraftInputSpec& spec, const BlockContext& context, BlockLayout& layout);

}  // namespace lockstep
