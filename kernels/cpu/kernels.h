#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/backend/logits.h"
#include "engine/backend/operations.h"

namespace lockstep::cpu {

/// The most rows in one call of Kernels::project.
inline constexpr int kProductRows = 96;

/// The most queries in one call of Kernels::attend.
inline constexpr int kQueriesAtOnce = 4;

/// One KV head of one sequence. Within a page, a head has its keys as [padded size][token], so that a vector spans
/// tokens, and then its values as [token][padded size].
struct CachedHead {
  std::byte* in_first_page = nullptr;  ///< The head's place in page 0 of the cache.
  int64_t page_stride_bytes = 0;
  const int32_t* pages = nullptr;
  DType type = DType::Float32;
  int size = 0;

  int padded_size() const { return round_up(size, kTile); }

  /// Of the page that holds `position`.
  std::byte* keys(int position) const { return in_first_page + pages[position / kPageTokens] * page_stride_bytes; }
  std::byte* values(int position) const { return keys(position) + page_bytes(1, size, type) / 2; }
};

struct Query {
  const float* elements = nullptr;  ///< Turned and rounded.
  Range visible;                    ///< The positions that it sees.
  std::byte* out = nullptr;         ///< In the cache's type.
};

/// The vector routines, compiled for one instruction set. Every set gives the same bits. Each call runs on one thread.
struct Kernels {
  void (*widen)(const void* source, DType type, float* target, int count);
  void (*narrow)(const float* source, void* target, DType type, int count);

  /// Adds `source` to `target`.
  void (*add)(const void* source, DType type, float* target, int count);

  void (*normalize)(const float* row, int columns, const Norm& norm, void* out, DType type);

  /// Computes the kTile columns of `out` from `first_output`. `in` is float32, and padded.
  void (*project)(MatrixView out, MatrixView in, const Linear& linear, int first_output);

  /// `queries` rise in position. `scores` has room for all up to the last, rounded up to a page, for each of them.
  void (*attend)(std::span<const Query> queries, const CachedHead& head, float scale, float* scores);

  /// Sets `maximum` and `exp_sum`.
  void (*reduce_logits)(const float* logits, int count, LogitPart& part);
};

/// The widest set that this processor runs. Throws if it lacks fused multiply-add.
const Kernels& best_kernels();

}  // namespace lockstep::cpu
