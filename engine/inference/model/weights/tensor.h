#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/api/site.h"
#include "engine/inference/backend/weight.h"

namespace lockstep {

inline constexpr int kMaxAdapterRank = 1024;

/// Where a module's outputs lie in a tensor that holds several modules.
struct FusedRows {
  int total = 0;  ///< The tensor's outputs. 0 if it holds this module alone.
  int first = 0;
  int group = 0;   ///< If not 0, the outputs come in groups of this many,
  int stride = 0;  ///< whose starts are so far apart.

  int stored_row(int output) const { return first + (group > 0 ? output / group * stride + output % group : output); }

  /// The stored rows from the first of these outputs to the last. There must be some.
  Range covering(Range outputs) const { return {stored_row(outputs.begin), stored_row(outputs.end - 1) + 1}; }

  bool operator==(const FusedRows&) const = default;
};

/// What a checkpoint holds in place of a vector's element x.
enum class StoredAs : uint8_t {
  Itself,
  LessOne,             ///< x - 1
  NegatedExponential,  ///< -exp(x)
};

/// How a checkpoint stores a module's weight, and its bias.
struct StoredModule {
  std::string_view name;  ///< Without the base prefix, the layer's prefix and ".weight".
  bool has_bias = false;
  bool transposed = false;  ///< Stored as [inputs][outputs], unless it is quantised.
  FusedRows fused;
  StoredAs stored_as = StoredAs::Itself;
  bool is_bare = false;     ///< Its name is the tensor's, which has no ".weight".
  bool keeps_type = false;  ///< --weights leaves it as it is stored.
  int taps = 0;             ///< If not 0, it is a convolution: [channels][1][taps] on disk, and one vector in memory.
  int experts = 0;          ///< If not 0, it stands for so many experts, whose numbers replace a "{}" in its name.

  /// What the weight files say, and a family cannot know. See describe_matrices().
  QuantFormat format;
  int adapter_rank = 0;
  float adapter_scale = 0;

  bool operator==(const StoredModule&) const = default;
};

/// The outputs of a stored module that a rank holds.
struct TensorPiece {
  StoredModule module;
  int total_outputs = 0;
  Range outputs;

  /// Of an adapter's B alone: the inputs that it reads. It is zero in the others, so that several are one GEMM.
  Range adapter_inputs;
};

/// Of each expert, if the module stands for several.
std::string expert_name(std::string_view module, int expert);

/// Each expert's outputs are padded to kTile.
int count_outputs(const std::vector<TensorPiece>& pieces);

enum class TensorKind : uint8_t { Weight, Bias, AdapterA, AdapterB };

/// Names a tensor within its block.
struct TensorKey {
  std::string_view role;  ///< What its block calls the module.
  TensorKind kind = TensorKind::Weight;
  int run = 0;  ///< See LinearRun.

  auto operator<=>(const TensorKey&) const = default;
};

/// A tensor in a rank's memory: a matrix [outputs][inputs], or a float32 vector [1][outputs].
struct TensorSpec : TensorKey {
  DType type = DType::Float32;
  QuantFormat format;
  int inputs = 0;                   ///< 0 for a vector.
  std::vector<TensorPiece> pieces;  ///< One after the other.
  float factor = 1;                 ///< Goes into a vector's elements, or into a matrix's row scales.
  bool is_tied = false;             ///< It is the rank's earlier tensor of the same stored name, and takes no memory.

  bool is_vector() const { return inputs == 0; }
  bool is_adapter() const { return kind == TensorKind::AdapterA || kind == TensorKind::AdapterB; }
  bool is_stack() const { return pieces.front().module.experts > 0; }
  bool has_row_scales() const;

  /// An adapter's B has such rows for a piece that is not adapted.
  bool is_zero(const TensorPiece& piece) const { return kind == TensorKind::AdapterB && piece.adapter_inputs.empty(); }

  /// An adapter's A has rows of zeros up to a multiple of kTile, so that its result is a padded input for B.
  int outputs() const;

  /// With padding, alignment and scales.
  int64_t bytes() const;
  Weight view(void* memory) const;
};

/// A tensor of one of a rank's blocks.
struct LocalTensor : TensorSpec {
  int block = 0;  ///< Its place among the rank's blocks.
  std::optional<int> layer;
  std::string prefix;  ///< Of the layer's stored names.
  bool offloaded = false;
  int expert = 0;             ///< Of one of members().
  std::optional<Site> feeds;  ///< The collective that gathers its outputs.

  /// A stack's experts in order, each as a tensor of its own. Any other tensor is its one member.
  std::vector<LocalTensor> members() const;

  /// Without the base prefix.
  std::string stored_name(const TensorPiece& piece) const;

  /// Of a tensor that is not quantised.
  std::vector<int64_t> stored_shape(const TensorPiece& piece) const;
};

/// Buffers in a rank's memory start at multiples of this.
inline constexpr int64_t kBufferAlignment = 256;

}  // namespace lockstep
