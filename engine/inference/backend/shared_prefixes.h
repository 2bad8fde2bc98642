#pragma once

#include <span>
#include <vector>

#include "engine/base/range.h"
#include "engine/inference/backend/batch.h"

namespace lockstep {

/// Chunks that can attend to their first keys together, reading those once (cascade attention).
struct SharedPrefix {
  Range members;  ///< Places in SharedPrefixes::order.
  int length = 0;
};

struct SharedPrefixes {
  std::vector<int> order;  ///< The chunks of one token, with those that share pages side by side.
  std::vector<SharedPrefix> groups;
};

/// A group has at least `fewest_members`, and a length that is a multiple of `grain` and lies before their tokens.
/// Where prefixes nest, it is the one that saves the most reading. Chunks that hold the same page have the same keys up
/// to it.
SharedPrefixes find_shared_prefixes(std::span<const SequenceChunk> chunks, int grain, int fewest_members);

}  // namespace lockstep
