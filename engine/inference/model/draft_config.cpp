#include "engine/inference/model/draft_config.h"

#include "engine/base/error.h"
#include "engine/inference/model/description.h"
#include "engine/inference/model/layout.h"
#include "engine/inference/model/matrices.h"
#include "engine/inference/model/weights/stored_tensors.h"

namespace lockstep {

ModelConfig draft_config(const ModelConfig& model, const DraftSource& source) {
  if (!source.is_own_layer()) {
    return config_of({.config_json = source.config_json,
                      .untied_head = source.untied_head,
                      .quantised_modules = source.quantised_modules});
  }
  const DraftLayerSpec& spec = model.draft_layer.value();
  ModelConfig draft{.hidden_size = model.hidden_size,
                    .max_positions = model.max_positions,
                    .embedding = model.embedding,
                    .head = model.head,
                    .base_prefix = model.base_prefix,
                    .layer_prefix = spec.layer_prefix,
                    .first_layer_number = spec.number,
                    .kept_names = model.kept_names};
  draft.embedding.for_draft = spec.input;
  draft.layers.push_back(spec.layer);
  draft.head.norm = spec.norm;
  draft.head.module.adapter_rank = 0;
  describe_matrices(draft, source.quantised_modules, {});
  return draft;
}

// The hidden state's half of a row must start on a 16-byte boundary.
bool supports_draft_layer(const ModelConfig& model) { return model.draft_layer && model.hidden_size % 8 == 0; }

std::optional<DraftSource> find_draft_layer(const Checkpoint& checkpoint, const ModelConfig& model) try {
  if (!supports_draft_layer(model)) return std::nullopt;
  DraftSource source{.quantised_modules = find_quantised_modules(checkpoint, draft_config(model, {}))};
  const ModelConfig draft = draft_config(model, source);
  for (const LocalTensor& stack : ShardLayout(draft).tensors()) {
    for (const LocalTensor& tensor : stack.members()) {
      for (const TensorPiece& piece : tensor.pieces) find_stored(checkpoint, draft, tensor, piece);
    }
  }
  return source;
} catch (const Error& error) {
  if (error.kind() != ErrorKind::BadInput) throw;
  return std::nullopt;
}

}  // namespace lockstep
