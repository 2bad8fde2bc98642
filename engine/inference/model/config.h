#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "engine/inference/model/blocks/attention.h"
#include "engine/inference/model/blocks/delta_net.h"
#include "engine/inference/model/blocks/embedding.h"
#include "engine/inference/model/blocks/experts.h"
#include "engine/inference/model/blocks/head.h"
#include "engine/inference/model/blocks/layer_embedding.h"
#include "engine/inference/model/blocks/mlp.h"
#include "engine/inference/model/blocks/mlp_and_experts.h"

namespace lockstep {

struct BlockSpec {
  /// Every kind that a layer may hold. Each has a check(), a matrices_of() and a lay_out() in blocks/.
  std::variant<AttentionSpec, DeltaNetSpec, MlpSpec, ExpertsSpec, MlpAndExpertsSpec, LayerEmbeddingSpec> kind;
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

/// A layer that guesses the token after the next (multi-token prediction). It uses its model's embedding and head.
struct DraftLayerSpec {
  DraftInputSpec input;
  LayerSpec layer;
  NormSpec norm;  ///< Before the head.

  std::string_view layer_prefix;  ///< As in ModelConfig.
  int number = 0;
  bool is_declared = false;  ///< By config.json. A checkpoint may have it or lack it either way.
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
  QuantFormat declared_expert_format;  ///< For plans and made-up weights. A checkpoint's own tensors overrule it.
  int draft_layers = 0;                ///< Stored after the last layer.
  bool is_quantised = false;           ///< Some matrix is stored so.
  int first_layer_number = 0;          ///< In tensor names.
  std::optional<DraftLayerSpec> draft_layer;

  /// While a job is planned: what its leader is to run beside this model. See draft_config().
  std::shared_ptr<const ModelConfig> drafter;

  /// Names that are no literals. Specs only refer to them.
  std::vector<std::shared_ptr<const std::string>> kept_names;
  std::string_view keep_name(std::string name) {
    return *kept_names.emplace_back(std::make_shared<const std::string>(std::move(name)));
  }

  int vocabulary() const { return embedding.vocabulary; }

  /// The one size that its sliding windows have, or 0.
  int window() const;
  bool is_recurrent() const;

  /// 1 if layers read more of what came before them than the residual stream.
  int max_stages() const;

  /// What a tensor's name may start with, longest first: the base prefix, or that of a multimodal model's text model.
  std::array<std::string_view, 5> prefixes() const {
    return {"model.language_model.", "language_model.model.", "language_model.", base_prefix, ""};
  }
  std::string_view without_prefix(std::string_view name) const;

  /// Of a layer's tensor names, after the base prefix. Empty outside the layers.
  std::string prefix_of(std::optional<int> layer) const;
};

/// Reads the text of a config.json. A family or an option that changes the arithmetic and is not supported is refused
/// by name, as bad input. `untied_head` is ModelDescription's, and overrules "tie_word_embeddings".
ModelConfig parse_model_config(std::string_view json, bool untied_head = false);

}  // namespace lockstep
