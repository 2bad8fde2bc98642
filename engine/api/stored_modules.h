#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/api/quant_format.h"
#include "engine/base/range.h"

/// What a model's weight files say of its matrices, and its config.json does not. A module has its name without the
/// base prefix, the layer's prefix and ".weight", such as "mlp.down_proj". One outside the layers has no `layers`.
namespace lockstep {

/// A module that these layers store in this format.
struct QuantisedModule {
  std::string name;
  std::vector<Range> layers;
  QuantFormat format;

  bool operator==(const QuantisedModule&) const = default;
};

/// A module to which a LoRA adapter adds scale * B (A x) in these layers.
struct AdaptedModule {
  std::string name;
  std::vector<Range> layers;
  int rank = 0;
  double scale = 1;

  bool operator==(const AdaptedModule&) const = default;
};

/// What a job can draft with: its model's own draft layer, or a smaller model.
struct DraftSource {
  std::string config_json;  ///< Of the smaller model. Empty for the draft layer.
  bool untied_head = false;
  std::vector<QuantisedModule> quantised_modules;

  bool is_own_layer() const { return config_json.empty(); }
};

/// What users call a layout, such as "int4", "fp8", "Q4_K" or "NVFP4". Empty if QuantFormat lists no such layout.
std::string_view common_name(QuantFormat format);

/// The common names of the modules' formats, with that of most matrices first: "Q4_K+Q6_K".
std::string common_names(std::span<const QuantisedModule> modules);

}  // namespace lockstep
