#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/api/stored_modules.h"
#include "engine/inference/model/config.h"

/// The matrices of a model one by one, and the short lists in which a plan carries what the weight files say of them.
namespace lockstep {

/// The embedding table, or the weight of a linear layer.
struct Matrix {
  std::string_view module;
  std::optional<int> layer;
  std::string path;  ///< With the layer's prefix, and without the base prefix and ".weight".
  int experts = 0;   ///< See StoredModule.
};

/// In the order of the forward pass. A matrix that holds several modules comes once, and a tied head comes too.
std::vector<Matrix> list_matrices(const ModelConfig& config);

/// Adds `layer` of a module to the entry that is like `entry` in all else, or starts one. Layers must rise.
template <typename Module>
void add_layer(std::vector<Module>& modules, Module entry, std::optional<int> layer) {
  for (Module& known : modules) {
    if (!layer || known.name != entry.name || known.layers.empty()) continue;
    entry.layers = known.layers;
    if (entry != known) continue;
    if (known.layers.back().end != *layer) known.layers.push_back({*layer, *layer});
    ++known.layers.back().end;
    return;
  }
  entry.layers.clear();
  if (layer) entry.layers.push_back({*layer, *layer + 1});
  modules.push_back(std::move(entry));
}

/// Gives the config's modules their formats and their adapters. What does not fit the config is bad input.
void describe_matrices(ModelConfig& config, std::span<const QuantisedModule> quantised,
                       std::span<const AdaptedModule> adapted);

}  // namespace lockstep
