#pragma once

#include <optional>

#include "engine/inference/model/blocks/block_layout.h"

namespace lockstep {

/// down(activation(up x)), or with a gate down(activation(gate x) * up x).
struct MlpSpec {
  int width = 0;
  Activation activation = Activation::None;

  std::optional<StoredModule> gate;
  StoredModule up;
  StoredModule down;

  bool operator==(const MlpSpec&) const = default;
};

/// Refuses sizes that cannot run, as bad input.
void check(const MlpSpec& spec);

std::vector<StoredModule*> matrices_of(MlpSpec& spec);

void lay_out(const MlpSpec& spec, const BlockContext& context, BlockLayout& layout);

}  // namespace lockstep
