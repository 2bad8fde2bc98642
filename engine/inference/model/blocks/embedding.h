#pragma once

#include <optional>

#include "engine/inference/model/blocks/block_layout.h"
#include "engine/inference/model/blocks/draft_input.h"

namespace lockstep {

/// An embedding of its own for each layer, side by side: a token's row of a table, plus the normalised projection of
/// its ordinary embedding. Blocks of the kind LayerEmbeddingSpec read them, and so must be in the first stage.
struct LayerEmbeddings {
  int layers = 0;
  int size = 0;  ///< Of each. A multiple of 4.
  StoredModule tokens;
  StoredModule projection;
  NormSpec norm;

  int width() const { return layers * size; }
  bool operator==(const LayerEmbeddings&) const = default;

  /// Of a buffer that has the ordinary embedding first.
  Range columns_of(int layer, int hidden_size) const;
  BufferSpec buffer(const BlockContext& context) const;
};

/// Starts the residual stream from the tokens.
struct EmbeddingSpec {
  int vocabulary = 0;
  int width = 0;
  float scale = 1;            ///< Multiplies a token's row.
  bool rounds_scale = false;  ///< To the job's type, first.

  StoredModule tokens;
  std::optional<StoredModule> projection;  ///< To the hidden size, if `width` is another.
  std::optional<StoredModule> positions;   ///< A learned table.
  Range position_rows;                     ///< Of that table, from position 0 to its end.
  std::optional<LayerEmbeddings> for_layers;
  std::optional<DraftInputSpec> for_draft;  ///< With none of the other options.
};

/// Refuses sizes that cannot run, as bad input.
void check(const EmbeddingSpec& spec);

/// Not the table of positions, which is held in the job's type however it is stored.
std::vector<StoredModule*> matrices_of(EmbeddingSpec& spec);

void lay_out(const EmbeddingSpec& spec, const BlockContext& context, BlockLayout& layout);

/// For rows of the embedding's width, where that is not the hidden size.
BufferSpec narrow_buffer(const EmbeddingSpec& spec, const Capacity& capacity);

}  // namespace lockstep
