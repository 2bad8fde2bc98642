#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/api/site.h"
#include "engine/inference/backend/backend.h"
#include "engine/inference/model/blocks/rope.h"
#include "engine/inference/model/shard.h"
#include "engine/inference/model/weights/tensor.h"

namespace lockstep {

class Block;
class BlockMemory;

struct NormSpec {
  NormKind kind = NormKind::Rms;
  float epsilon = 0;
  StoredModule module;

  bool operator==(const NormSpec&) const = default;
};

enum class NormPlacement : uint8_t {
  Pre,       ///< On the block's input.
  Post,      ///< On the residual stream itself, after the block's update is added.
  Parallel,  ///< The block has no norm, and reads the input of the block before it.
};

/// How a block joins the residual stream.
struct ResidualSpec {
  std::optional<NormSpec> norm;
  NormPlacement placement = NormPlacement::Pre;
  float update_scale = 1;               ///< Multiplies what the block adds.
  std::optional<NormSpec> update_norm;  ///< On what the block adds.
  std::optional<StoredModule> scale;  ///< One number that then multiplies the whole stream. Only with an `update_norm`.

  bool operator==(const ResidualSpec&) const = default;
};

/// Memory for an activation. Blocks run one at a time, so those that declare equal buffers share one.
struct BufferSpec {
  std::string_view name;
  DType type = DType::Float32;
  int rows = 0;
  int columns = 0;
  std::optional<RopeConfig> rope;  ///< If given, the buffer is a constant: this rope_table().

  MatrixView view(void* memory) const { return {memory, type, rows, columns, round_up(columns, kTile)}; }
  int64_t bytes() const { return round_up(rows * view(nullptr).stride_bytes(), kBufferAlignment); }
  bool operator==(const BufferSpec&) const = default;
};

/// An activation that the ranks of a stage compute in slices, and gather.
struct CollectiveSpec {
  SiteKind site = SiteKind::Embedding;
  BufferSpec buffer;          ///< All of it.
  std::vector<Range> slices;  ///< The columns of each rank.
  int unit = kTile;           ///< Slices are cut at multiples of this.
  bool is_kept = true;        ///< Otherwise it is only added or selected, and needs no place as a whole.
  int token_rows = 1;
  std::string_view source;  ///< The role of the matrix that feeds it.
  CollectiveKind kind = CollectiveKind::AllGather;

  GatherLayout gather_layout() const { return {buffer.type, slices, unit, token_rows}; }
};

/// What a kind of block is laid out for.
struct BlockContext {
  const Shard& shard;
  const Capacity& capacity;
  int hidden_size = 0;
  Quantisation quantisation = Quantisation::None;
  float update_scale = 1;

  /// For matrices that --weights leaves as they are stored.
  BlockContext unquantised() const { return {shard, capacity, hidden_size, Quantisation::None, update_scale}; }
};

/// A linear layer, of which this rank computes some outputs.
struct LinearSpec {
  std::string_view role;
  int inputs = 0;
  std::vector<TensorPiece> pieces;
  std::optional<TensorPiece> gate;  ///< Only beside a single piece, and as wide.
  std::optional<int> rows;          ///< The most in one step, if that is not one for each token.
  float factor = 1;                 ///< Multiplies the outputs of the pieces.
};

/// Consecutive pieces of a linear layer that have one format, and so are one matrix.
struct LinearRun {
  Range columns;  ///< Of the layer's outputs on this rank.

  /// Otherwise its terms are computed one by one, for Operations::finish_linear(). That is so with an adapter, with a
  /// gate of another format, and for columns that do not start on a 16-byte boundary.
  bool is_one_gemm = true;
};

/// What a LinearLayer is made from.
struct LinearLayout {
  std::string_view role;
  int rows = 0;  ///< The most in one step.
  bool is_gated = false;
  std::vector<LinearRun> runs;
};

/// What a block needs on one rank. The planner, the loader and the decoder read this, and know no kind of block.
struct BlockLayout {
  std::vector<TensorSpec> tensors;
  std::vector<LinearLayout> linears;
  std::vector<BufferSpec> buffers;
  std::vector<CollectiveSpec> collectives;  ///< In the order in which Block::forward() makes them.
  int64_t cache_bytes = 0;                  ///< What it keeps of the sequences, from one step to the next.
  int window = 0;                           ///< If it attends through one.
  bool borrows_cache = false;               ///< That of the last block before it that has a cache and the same window.
  bool is_rowwise = false;                  ///< It keeps nothing, and needs nothing of a token but its row.
  StepReads reads;
  int64_t linear_scratch_bytes = 0;  ///< For the terms of one LinearRun.
  int64_t decode_bytes = 0;          ///< The weights that it reads for one token.
  int indivisible_parts = 1;         ///< Such as heads, where there are few enough to matter to a split.
  WorkLimits work;                   ///< Only the limits that depend on the model.
  ResidualSpec residual;
  std::vector<std::string_view> unused_modules;  ///< A checkpoint may hold them, to no effect.
  std::function<std::unique_ptr<Block>(const BlockMemory&)> make;

  /// Returns the weight of the last run, which is valid until the next addition. Only its bias follows it.
  TensorSpec& add_linear(const BlockContext& context, const LinearSpec& linear);

  /// A matrix whose rows are looked up.
  void add_table(const BlockContext& context, std::string_view role, int columns, const TensorPiece& rows);

  void add_norm(std::string_view role, const NormSpec& norm, int size, float factor = 1);

  /// A float32 vector.
  void add_vector(std::string_view role, std::vector<TensorPiece> pieces);

  /// A matrix of experts, with its bias. Returns the bytes of one expert.
  int64_t add_stack(const BlockContext& context, const TensorKey& key, int inputs, std::vector<TensorPiece> pieces,
                    float factor);

  /// Declares the gather of an update to the residual stream.
  void add_update(const BlockContext& context, SiteKind site, std::string_view source);

  /// Declares the linear layer kOutputRole, which ends the block, and its update.
  void add_output(const BlockContext& context, const StoredModule& module, int inputs, SiteKind site);
};

inline constexpr std::string_view kNormRole = "norm";
inline constexpr std::string_view kUpdateNormRole = "update_norm";
inline constexpr std::string_view kScaleRole = "scale";
inline constexpr std::string_view kOutputRole = "output";

/// A block has at most one gated linear layer.
inline constexpr std::string_view kGateRole = "gate";

/// Bad input if config.json gives `what` as more than `limit`. With the blocks' limits and the one on layers, a model
/// has under 2^52 bytes, so no sum over its ranks overflows.
void check_size(std::string_view what, int size, int limit);

}  // namespace lockstep
