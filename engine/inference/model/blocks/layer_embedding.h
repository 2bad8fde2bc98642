#pragma once

#include "engine/inference/model/blocks/embedding.h"

namespace lockstep {

/// Mixes in the layer's own embedding e of the token: output(activation(gate x) * e / √2). Its matrices are small, so
/// every rank computes them whole, and it has no collective.
struct LayerEmbeddingSpec {
  LayerEmbeddings embeddings;
  Activation activation = Activation::None;
  StoredModule gate;
  StoredModule output;

  bool operator==(const LayerEmbeddingSpec&) const = default;
};

/// Its sizes are the embedding's.
inline void check(const LayerEmbeddingSpec& /*spec*/) {}

std::vector<StoredModule*> matrices_of(LayerEmbeddingSpec& spec);

void lay_out(const LayerEmbeddingSpec& spec, const BlockContext& context, BlockLayout& layout);

}  // namespace lockstep
