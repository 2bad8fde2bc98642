#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/api/plan.h"
#include "engine/base/range.h"
#include "engine/inference/backend/batch.h"

namespace lockstep {

/// The part of every split dimension that one rank of a stage computes: from `begin` to `end` of `whole`.
struct Fraction {
  int64_t begin = 0;
  int64_t end = 1;
  int64_t whole = 1;

  /// That part of `total` items, cut at multiples of `unit`. It may be empty.
  Range of(int total, int unit) const {
    const auto boundary = [&](int64_t at) {
      return std::min(total, static_cast<int>(ceil_div(ceil_div(total, unit) * at, whole)) * unit);
    };
    return {boundary(begin), boundary(end)};
  }
};

std::vector<Fraction> split_by_ratios(std::span<const int> ratios);
std::vector<Fraction> split_evenly(int ranks);

/// The groups that these items belong to.
constexpr Range groups_of(Range items, int group_size) {
  const int first = items.begin / group_size;
  return {first, items.empty() ? first : ceil_div(items.end, group_size)};
}

/// One rank's part of a model: its pipeline stage's layers, and how the stage's ranks split each of them.
struct Shard {
  Range layers;
  int stage = 0;
  int tp_rank = 0;                                 ///< The rank's place in its stage.
  std::vector<Fraction> fractions = {Fraction{}};  ///< For each rank of the stage.
  Quantisation quantisation = Quantisation::None;  ///< Of the layers' matrices.
  int offloaded_layers = 0;                        ///< Their matrices lie in host memory.

  /// Of a draft layer: the weights that the rank holds for its model anyway.
  bool borrows_embedding = false;
  bool borrows_head = false;

  Range own(int total, int unit) const { return fractions[tp_rank].of(total, unit); }

  /// The same for every rank of the stage.
  std::vector<Range> slices(int total, int unit) const;

  /// Offloaded layers are spread evenly, each after the resident ones whose work its copy overlaps.
  bool offloads(int layer) const {
    const auto among_first = [&](int count) { return int64_t{count} * offloaded_layers / layers.size(); };
    return among_first(layer - layers.begin + 1) > among_first(layer - layers.begin);
  }
};

/// The sizes that a job's buffers are made for.
struct Capacity {
  DType type = DType::Float32;
  int context = 0;
  int kv_tokens = 0;
  int sequences = 0;
  int step_tokens = 0;
  bool fp8_cache = false;

  int pages() const { return ceil_div(kv_tokens, kPageTokens); }

  /// The pages of a layer with this window: one window for each sequence, and one step. They are a pool of their own if
  /// that is less than pages().
  int window_pages(int window) const {
    const int64_t needed = int64_t{sequences} * pages_of_window(window) + ceil_div(step_tokens, kPageTokens);
    return window > 0 && window < context ? static_cast<int>(std::min<int64_t>(needed, pages())) : pages();
  }

  /// The slots of a recurrent layer: one for each sequence, and some for prefixes and drafts.
  int states() const { return sequences + std::max(2, sequences / 4); }
};

}  // namespace lockstep
