#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "engine/api/token.h"

namespace lockstep {

/// Tokens in one page of the KV cache.
inline constexpr int kPageTokens = 16;

/// A sliding window's pages are kept from a multiple of this many positions, since a GPU reads whole blocks of keys.
inline constexpr int kWindowGrain = 64;

/// The first page that a token at this position needs of a window.
constexpr int first_window_page(int position, int window) {
  return position < window ? 0 : (position - window + 1) / kWindowGrain * kWindowGrain / kPageTokens;
}

/// The most that one token needs, and one to grow into.
constexpr int pages_of_window(int window) { return (window + kWindowGrain) / kPageTokens + 2; }

/// What the ranks have for the sequences of a job.
struct CacheShape {
  int pages = 0;
  int window = 0;  ///< If not 0, layers with this window have a pool of their own.
  int window_pages = 0;
  int states = 0;  ///< The slots of recurrent layers, if there are any.
};

/// The recurrent layers' state after a sequence's first `length` tokens is to be left in this slot.
struct StateSave {
  int length = 0;
  int32_t slot = 0;

  bool operator==(const StateSave&) const = default;
};

inline constexpr int32_t kZeroState = -1;

/// Consecutive tokens of one sequence: a chunk of its prompt, or its newest token.
struct SequenceChunk {
  int first_position = 0;
  std::vector<TokenId> tokens;
  std::vector<int32_t> pages;  ///< Position p is cached in pages[p / kPageTokens], up to the last of `tokens`.

  /// The same for layers whose window has pages of its own. Those that lie behind it mean nothing.
  std::vector<int32_t> window_pages;

  /// For recurrent layers: the slot that holds the state before the chunk, and where later states go. Lengths rise
  /// strictly, and the last is the chunk's end, which alone may go to the slot that was read.
  int32_t state = kZeroState;
  std::vector<StateSave> saves;

  int logit_rows = 1;  ///< This many of its last tokens get logits. A prompt that is scored needs all of them.
};

/// The work of one step. Activations have a row for each token, chunk after chunk. Logits have the rows that
/// the chunks ask for, in the same order.
struct Batch {
  int64_t step = 0;
  std::vector<SequenceChunk> chunks;

  /// For a step in which every chunk has one token: the number of rows, at least that of the chunks, that every
  /// rank computes and exchanges, so that a recorded step can be replayed. The spare rows may hold anything, and touch
  /// no cache, digest or check. Otherwise 0.
  int bucket = 0;

  /// Some one-token chunk continues the chunk before it: the same sequence and pages, at the next position. That
  /// is how draft tokens are verified. It attends to what the others store in this very step, and takes over their
  /// state.
  bool chained = false;

  int live_rows() const {
    size_t count = 0;
    for (const SequenceChunk& chunk : chunks) count += chunk.tokens.size();
    return static_cast<int>(count);
  }

  int live_logit_rows() const {
    int count = 0;
    for (const SequenceChunk& chunk : chunks) count += chunk.logit_rows;
    return count;
  }

  /// Pairs of a token and a key that it may attend to.
  int64_t attention_pairs() const {
    int64_t pairs = 0;
    for (const SequenceChunk& chunk : chunks) {
      pairs += std::ssize(chunk.tokens) * (chunk.first_position + std::ssize(chunk.tokens));
    }
    return pairs;
  }

  int rows() const { return bucket > 0 ? bucket : live_rows(); }
  int logit_rows() const { return bucket > 0 ? bucket : live_logit_rows(); }
};

/// The rows of a GPU's largest GEMM tile. A part of one takes as long as the whole.
inline constexpr int kGemmTileRows = 128;

/// The buckets are the powers of two up to kGemmTileRows, its multiples, and `max_sequences` itself.
constexpr int bucket_for(int sequences, int max_sequences) {
  int bucket = 1;
  while (bucket < sequences) bucket += bucket < kGemmTileRows ? bucket : kGemmTileRows;
  return bucket < max_sequences ? bucket : max_sequences;
}

}  // namespace lockstep
