#pragma once

#include <optional>

#include "engine/inference/model/blocks/block.h"

namespace lockstep {

/// down(activation(up x)), or with a gate down(activation(gate x) * up x).
struct MlpSpec {
  int width = 0;
  Activation activation = Activation::None;

  std::optional<StoredModule> gate;
  StoredModule up;
  StoredModule down;

  bool operator==(const MlpSpec&) const = default;
};

/// Refuses sizes that cannot run, as bad input.
void check(const MlpSpec& spec);

std::vector<StoredModule*> matrices_of(MlpSpec& spec);

void lay_out(const MlpSpec& spec, const BlockContext& context, BlockLayout& layout);

struct MlpSites {
  SiteKind hidden = SiteKind::MlpHidden;
  SiteKind output = SiteKind::MlpOutput;
};

/// An MLP as a part of any block.
class Mlp {
 public:
  static void declare(const MlpSpec& spec, MlpSites sites, const BlockContext& context, BlockLayout& layout);

  Mlp(const MlpSpec& spec, MlpSites sites, const BlockMemory& memory);

  /// Reads Step::input, and adds its update as Step::residual says.
  void forward(const Step& step) const;

 private:
  LinearLayer up_;
  LinearLayer down_;
  Collective wide_;
  Collective update_;
};

}  // namespace lockstep
