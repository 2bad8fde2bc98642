#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "engine/inference/backend/logits.h"
#include "engine/inference/backend/operations.h"
#include "kernels/cpu/gemm/packed_tile.h"
#include "kernels/cpu/rows.h"

namespace lockstep::cpu {

/// Every sum has this many partial sums: term i goes to partial sum i % kPartials.
inline constexpr int kPartials = 16;

/// The most rows in one call of Kernels::gemm_tile.
inline constexpr int kSkinnyRows = 36;
using TileSums = std::array<std::array<float, kTile>, kSkinnyRows>;

/// The outputs in one call of Kernels::gemm_panel, and the rows that it computes together.
inline constexpr int kPanelOutputs = 4 * kTile;
inline constexpr int kBlockRows = 6;

/// The most rows in one call of Kernels::integer_gemm_tile.
inline constexpr int kIntegerRows = 64;

/// The most queries in one call of Kernels::attend.
inline constexpr int kQueriesAtOnce = 6;

/// The terms in each of a GEMM's sums.
inline int padded_inputs(const Weight& weight) {
  return round_up(weight.inputs(), weight.quantisation ? kQuantChunk : kTile);
}

/// The rows of a GEMM's input as float32, dealt to the partial sums: [partial sum][row][term].
struct DealtRows {
  float* data = nullptr;
  int64_t partial_stride = 0;
  int terms = 0;  ///< In each partial sum.

  int row_stride() const { return round_up(terms, kTile); }
  float* at(int partial, int row) const { return data + partial * partial_stride + int64_t{row} * row_stride(); }
  DealtRows from_row(int row) const { return {at(0, row), partial_stride, terms}; }
};

/// One chunk of one row of a GEMM's input. An input is its number times the scale of its block.
struct IntegerInputs {
  std::array<int16_t, kQuantChunk> numbers;
  std::array<float, kChunkBlocks> scales;
  std::array<float, kChunkBlocks> sums;  ///< Of each block's inputs.
};

/// The rows of a GEMM's input as integers: [chunk][row].
struct IntegerRows {
  IntegerInputs* data = nullptr;
  int64_t chunk_stride = 0;

  IntegerInputs* at(int chunk, int row) const { return data + chunk * chunk_stride + row; }
  IntegerRows from_row(int row) const { return {at(0, row), chunk_stride}; }
};

/// One thread's room for Kernels::gemm_panel.
struct PanelScratch {
  /// The levels of the reduction tree, and one for a weight's sums to wait for the gate's.
  static constexpr int kSumLevels = 5;

  float* weights = nullptr;  ///< kPartials times partial_floats().
  float* sums = nullptr;     ///< kSumLevels times level_floats().

  /// A spare cache line keeps the partial sums' weights out of one another's cache sets.
  static int64_t partial_floats(int terms) { return int64_t{terms} * kPanelOutputs + kTile; }
  static int64_t level_floats(int rows) { return int64_t{round_up(rows, kBlockRows)} * kPanelOutputs; }
};

/// One KV head of one sequence. Within a page, a head has its keys as [padded size][token], so that a vector spans
/// tokens, and then its values as [token][padded size]. In 8 bits, each is followed by its tokens' scales, in bfloat16.
struct CachedHead {
  std::byte* in_first_page = nullptr;  ///< The head's place in page 0 of the cache.
  int64_t page_stride_bytes = 0;
  const int32_t* pages = nullptr;
  DType type = DType::Float32;  ///< The job's.
  bool is_fp8 = false;
  int size = 0;

  int padded_size() const { return cached_head_size(size, is_fp8); }

  /// Of the page that holds `position`.
  std::byte* keys(int position) const { return in_first_page + pages[position / kPageTokens] * page_stride_bytes; }
  std::byte* values(int position) const { return keys(position) + page_bytes(1, size, type, is_fp8) / 2; }

  /// Of a page's keys() or values().
  std::byte* scales(std::byte* codes) const { return codes + kPageTokens * padded_size(); }
};

struct Query {
  const float* elements = nullptr;  ///< Rotated and rounded.
  Range visible;                    ///< The positions that it sees.
  std::byte* out = nullptr;         ///< In the job's type.
  float sink = -std::numeric_limits<float>::infinity();
};

/// One token of one DeltaNet head.
struct DeltaToken {
  const float* query = nullptr;  ///< Both normalised.
  const float* key = nullptr;
  float* value = nullptr;  ///< The result takes its place.
  float decay = 0;
  float beta = 0;
};

/// The vector routines, compiled for one instruction set. Every set gives the same bits. Each call runs on one thread.
struct Kernels {
  void (*widen)(const void* source, DType type, float* target, int count);
  void (*narrow)(const float* source, void* target, DType type, int count);

  /// Adds `source` to `target`.
  void (*add)(const void* source, DType type, float* target, int count);

  /// A norm without a weight multiplies by nothing.
  void (*normalize)(const float* row, int columns, const Norm& norm, void* out, DType type);

  /// Writes one row of a weight, without its row scale. `target` has room for padded_inputs().
  void (*dequantise_row)(const Weight& weight, int row, float* target);

  /// Computes the kTile columns of `out` from `first_output`. `in` is float32, with zeros up to padded_inputs().
  void (*gemm_tile)(MatrixView out, MatrixView in, const Linear& linear, int first_output);

  /// Writes the first row of `target`.
  void (*deal_row)(const void* source, DType type, int count, const DealtRows& target);

  /// Computes the kPanelOutputs columns of `out` from `first_output`. `in` has room for whole blocks of rows.
  void (*gemm_panel)(MatrixView out, const DealtRows& in, const Linear& linear, int first_output,
                     const PanelScratch& scratch);

  /// Writes the first row of `target`. `type` has 16 bits.
  void (*quantise_row)(const void* source, DType type, int count, const IntegerRows& target);

  /// Computes the kTile columns of `out` from `first_output`, for weights with integer codes.
  void (*integer_gemm_tile)(MatrixView out, const IntegerRows& in, const Linear& linear, int first_output);

  /// `queries` rise in position. `scores` has room for all up to the last, rounded up to a page, for each of them.
  void (*attend)(std::span<const Query> queries, const CachedHead& head, float scale, float* scores);

  Inspection (*inspect)(const void* elements, DType type, Range columns);

  /// Sets `maximum` and `exp_sum`.
  void (*reduce_logits)(const float* logits, int count, LogitPart& part);

  /// One row of Operations::finish_linear().
  void (*finish_linear)(MatrixView out, int row, const LinearTerms& value, const LinearTerms& gate,
                        Activation activation);

  /// Replaces each x by 1 / (1 + e^-x).
  void (*sigmoid)(float* values, int count);

  /// Updates `state`, which is [key size][value size].
  void (*delta_rule)(float* state, const DeltaToken& token, int key_size, int value_size);
};

/// The widest set that this processor runs. Throws if it lacks fused multiply-add.
const Kernels& best_kernels();

}  // namespace lockstep::cpu
