#pragma once

#include <optional>

#include "engine/inference/model/blocks/embedding.h"

namespace lockstep {

/// Turns each chunk's last row of the residual stream into logits.
struct HeadSpec {
  std::optional<NormSpec> norm;
  float logit_scale = 1;  ///< Multiplies the logits. It goes into the weights of `norm`, and so needs one.
  float soft_cap = 0;     ///< If not 0, a logit x becomes soft_cap * tanh(x / soft_cap).
  bool tied = false;      ///< The weight is the embedding's. A bias is the head's own.

  StoredModule module{"lm_head"};
  std::optional<StoredModule> projection;  ///< To the embedding's width, if that is not the hidden size.
};

std::vector<StoredModule*> matrices_of(HeadSpec& spec);

void lay_out(const HeadSpec& spec, const EmbeddingSpec& embedding, const BlockContext& context, BlockLayout& layout);

}  // namespace lockstep
