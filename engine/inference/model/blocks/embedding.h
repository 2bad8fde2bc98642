#pragma once

#include <optional>

#include "engine/inference/model/blocks/block_layout.h"

namespace lockstep {

/// Starts the residual stream from the tokens.
struct EmbeddingSpec {
  int vocabulary = 0;
  int width = 0;
  float scale = 1;  ///< Multiplies a token's row.

  StoredModule tokens;
  std::optional<StoredModule> projection;  ///< To the hidden size, if `width` is another.
  std::optional<StoredModule> positions;   ///< A learned table.
  Range position_rows;                     ///< Of that table, from position 0 to its end.
};

/// Refuses sizes that cannot run, as bad input.
void check(const EmbeddingSpec& spec);

/// Not the table of positions, which is held in the job's type however it is stored.
std::vector<StoredModule*> matrices_of(EmbeddingSpec& spec);

void lay_out(const EmbeddingSpec& spec, const BlockContext& context, BlockLayout& layout);

/// For rows of the embedding's width, where that is not the hidden size.
BufferSpec narrow_buffer(const EmbeddingSpec& spec, const Capacity& capacity);

}  // namespace lockstep
