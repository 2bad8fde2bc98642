#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

/// In the order of the forward pass. site.cpp has a row for each.
enum class SiteKind : uint8_t {
  Embedding,
  StageInput,
  AttentionHeads,
  AttentionOutput,
  DenseHidden,  ///< Of an MLP that runs beside a layer's experts, which have the MLP's sites.
  DenseOutput,
  MlpHidden,
  MlpOutput,
  Logits,
};

/// A place in the forward pass where ranks exchange data.
struct Site {
  SiteKind kind = SiteKind::Embedding;
  int index = 0;  ///< The layer; for StageInput the stage that receives; else 0.

  static constexpr Site end_of_layer(int layer) { return {SiteKind::MlpOutput, layer}; }

  /// How much of its layer is done there: above 0, and up to 1. It is 0 outside the layers.
  double layer_progress() const;
  bool in_layer() const { return layer_progress() > 0; }

  /// Whether the work before it reads what earlier steps left in the cache.
  bool reads_cache() const;

  bool operator==(const Site&) const = default;
};

/// The name that options and JSON use: "layer.12.mlp.output".
std::string to_string(Site site);
std::optional<Site> parse_site(std::string_view name);

/// The name for sentences: "layer 12, MLP output".
std::string describe(Site site);

enum class CollectiveKind : uint8_t {
  AllGather,  ///< Among the ranks of one stage.
  Send,       ///< The first rank of a stage hands the hidden state to the next stage.
  Receive,    ///< A stage's first rank takes it, and broadcasts it to the others.
  Gather,     ///< The first rank of a stage takes the slices of the others, which do not wait for it.
};

/// "all-gather", "send", "receive" or "gather".
std::string_view to_string(CollectiveKind kind);

}  // namespace lockstep
