#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

enum class SiteKind : uint8_t { Embedding, StageInput, AttentionHeads, AttentionOutput, MlpHidden, MlpOutput, Logits };

/// A place in the forward pass where ranks exchange data.
struct Site {
  SiteKind kind = SiteKind::Embedding;
  int index = 0;  ///< The layer; for StageInput the stage that receives; else 0.

  bool in_layer() const { return kind >= SiteKind::AttentionHeads && kind <= SiteKind::MlpOutput; }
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
};

/// "all-gather", "send" or "receive".
std::string_view to_string(CollectiveKind kind);

}  // namespace lockstep
