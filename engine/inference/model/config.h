#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/inference/model/blocks/attention.h"
#include "engine/inference/model/blocks/embedding.h"
#include "engine/inference/model/blocks/head.h"
#include "engine/inference/model/blocks/mlp.h"

namespace lockstep {

struct BlockSpec {
  /// Every kind that a layer may hold. Each has a check(), a matrices_of() and a lay_out() in blocks/.
  std::variant<AttentionSpec, MlpSpec> kind;
  ResidualSpec residual;

  bool operator==(const BlockSpec&) const = default;
};

/// Blocks that follow each other, such as attention and an MLP. A pipeline stage has whole layers.
using LayerSpec = std::vector<BlockSpec>;

/// A model's layers. Equal ones are held once, so that planning lays out only those that differ.
class LayerList {
 public:
  void push_back(const LayerSpec& layer);

  int size() const { return static_cast<int>(variant_of_.size()); }
  const LayerSpec& operator[](int layer) const { return variants_[variant_of(layer)]; }

  std::span<const LayerSpec> variants() const { return variants_; }
  int variant_of(int layer) const { return variant_of_.at(layer); }

 private:
  std::vector<LayerSpec> variants_;
  std::vector<int> variant_of_;
};

/// A model as a list of blocks. A family (families/) translates its config.json into this.
struct ModelConfig {
  int hidden_size = 0;
  int max_positions = 0;
  EmbeddingSpec embedding;
  LayerList layers;
  HeadSpec head;

  std::string_view base_prefix;   ///< Tensor names may or may not start with it.
  std::string_view layer_prefix;  ///< A layer's tensor names go on with this, its number and a dot.
  std::optional<DType> declared_type;
  int draft_layers = 0;       ///< Stored after the last layer, and not loaded.
  bool is_quantised = false;  ///< Some matrix is stored so.

  int vocabulary() const { return embedding.vocabulary; }

  /// Of a layer's tensor names, after the base prefix. Empty outside the layers.
  std::string prefix_of(std::optional<int> layer) const;
};

/// Reads the text of a config.json. A family or an option that changes the arithmetic and is not supported is refused
/// by name, as bad input. `untied_head` is ModelDescription's, and overrules "tie_word_embeddings".
ModelConfig parse_model_config(std::string_view json, bool untied_head = false);

}  // namespace lockstep
