#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/inference/backend/operations.h"

namespace lockstep {

/// The parameterised modules of a decoder.
enum class Module : uint8_t {
  TokenEmbedding,
  PositionEmbedding,
  ProjectIn,  ///< From a narrower embedding to the hidden size.
  AttentionNorm,
  Query,
  Key,
  Value,
  QueryNorm,
  KeyNorm,
  AttentionOutput,
  MlpNorm,
  Gate,
  Up,
  Down,
  FinalNorm,
  ProjectOut,
  Head,
};

/// How a checkpoint stores a module.
struct StoredModule {
  std::string_view name;  ///< Without the base prefix and ".weight"; "{}" stands for the layer.
  bool has_bias = false;
  bool transposed = false;  ///< Stored as [inputs][outputs].
  int fused_count = 1;      ///< The tensor holds this many modules of one size,
  int fused_index = 0;      ///< of which this is the one at that place.
};

/// Llama 3 slows the low rotary frequencies by `factor`, and blends between two wavelengths.
struct Llama3Scaling {
  double factor = 1;
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  int original_positions = 0;
};

/// Slows every frequency by `factor`.
struct LinearScaling {
  double factor = 1;
};

/// YaRN keeps the frequencies that make over `beta_fast` turns in the original positions, slows those that make under
/// `beta_slow` by `factor`, and blends between them by the pair's index.
struct YarnScaling {
  double factor = 1;
  int original_positions = 0;
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;         ///< Widens the blend to whole pairs.
  double attention_factor = 1;  ///< Multiplies cosines and sines.
};

using RopeScaling = std::variant<std::monostate, LinearScaling, Llama3Scaling, YarnScaling>;

struct RopeConfig {
  double theta = 10000;
  RopeScaling scaling;
  int size = 0;  ///< The elements of a head that RoPE rotates.
  bool interleaved = false;
};

/// Where a layer's norms stand.
enum class NormPlacement : uint8_t {
  Pre,       ///< Before attention, and before the MLP.
  Post,      ///< After each is added, on the residual stream itself.
  Parallel,  ///< One norm feeds attention and the MLP, side by side.
};

/// A model in the decoder's terms. A family (families/) translates its config.json into this.
struct ModelConfig {
  int layers = 0;
  int hidden_size = 0;
  int query_heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  int mlp_size = 0;
  int vocabulary = 0;
  int max_positions = 0;
  int position_offset = 0;  ///< The row of position 0 in a learned table.
  std::optional<int> narrow_embedding;
  std::vector<int> windows;  ///< Attention::window for each layer, or none.

  NormPlacement norm_placement = NormPlacement::Pre;
  NormKind norm = NormKind::Rms;
  float norm_epsilon = 0;
  Activation activation = Activation::None;
  std::optional<RopeConfig> rope;
  bool scale_scores = true;  ///< By 1 / sqrt(head_size).
  bool scale_scores_by_layer = false;
  bool tied_head = false;
  std::optional<DType> declared_type;
  int draft_layers = 0;  ///< Stored after the last layer, and not loaded.

  std::string_view base_prefix;            ///< Tensor names may or may not start with it.
  std::map<Module, StoredModule> modules;  ///< Those that the model has.

  bool has(Module module) const { return modules.contains(module); }
  int embedding_size() const { return narrow_embedding.value_or(hidden_size); }
  int group_size() const { return query_heads / kv_heads; }
};

/// Reads the text of a config.json. A family or an option that changes the arithmetic and is not supported is refused
/// by name, as bad input. `untied_head` is ModelDescription's, and overrules "tie_word_embeddings".
ModelConfig parse_model_config(std::string_view json, bool untied_head = false);

}  // namespace lockstep
