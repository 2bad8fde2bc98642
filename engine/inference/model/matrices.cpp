#include "engine/inference/model/matrices.h"

#include <algorithm>
#include <set>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"

namespace lockstep {
namespace {

/// Planning lays out every kind of layer for each split that it tries.
constexpr int kMaxLayerVariants = 256;

std::vector<StoredModule*> matrices_of(LayerSpec& layer) {
  std::vector<StoredModule*> modules;
  for (BlockSpec& block : layer) {
    const auto own = std::visit([](auto& spec) { return matrices_of(spec); }, block.kind);
    modules.insert(modules.end(), own.begin(), own.end());
  }
  return modules;
}

/// A model's modules in a form that can be changed: every layer has a copy of its own.
class EditableModules {
 public:
  explicit EditableModules(const ModelConfig& config) : embedding(config.embedding), head(config.head) {
    for (int layer = 0; layer < config.layers.size(); ++layer) layers.push_back(config.layers[layer]);
  }

  /// Calls `edit` for the modules that an entry of a plan stands for.
  template <typename Entry, typename Edit>
  void apply(const Entry& entry, const Edit& edit) {
    const auto apply_among = [&](std::vector<StoredModule*> modules) {
      std::erase_if(modules, [&](const StoredModule* module) { return module->name != entry.name; });
      for (StoredModule* module : modules) edit(*module);
      return !modules.empty();
    };
    bool is_known = !entry.layers.empty() || apply_among(matrices_of(embedding)) || apply_among(matrices_of(head));
    int least = 0;
    for (const Range range : entry.layers) {
      is_known = is_known && std::exchange(least, range.end) <= range.begin && range.end <= std::ssize(layers);
      for (int layer = range.begin; is_known && layer < range.end; ++layer) {
        is_known = apply_among(matrices_of(layers[layer]));
      }
      is_known = is_known && !range.empty();
    }
    if (!is_known) throw bad_input("The weights have a module {} where config.json has none.", excerpt(entry.name));
  }

  EmbeddingSpec embedding;
  std::vector<LayerSpec> layers;
  HeadSpec head;
};

}  // namespace

std::vector<Matrix> list_matrices(const ModelConfig& config) {
  EditableModules modules(config);
  std::vector<Matrix> matrices;
  const auto add = [&](const std::vector<StoredModule*>& own, std::optional<int> layer) {
    std::set<std::string_view> names;
    for (const StoredModule* module : own) {
      if (!names.insert(module->name).second) continue;
      matrices.push_back({module->name, layer, config.prefix_of(layer).append(module->name), module->experts});
    }
  };
  add(matrices_of(modules.embedding), std::nullopt);
  for (int layer = 0; layer < config.layers.size(); ++layer) add(matrices_of(modules.layers[layer]), layer);
  add(matrices_of(modules.head), std::nullopt);
  return matrices;
}

void describe_matrices(ModelConfig& config, std::span<const QuantisedModule> quantised,
                       std::span<const AdaptedModule> adapted) {
  if (quantised.empty() && adapted.empty()) return;
  EditableModules modules(config);
  for (const QuantisedModule& entry : quantised) {
    if (common_name(entry.format).empty()) {
      throw bad_input("The module {} is quantised in a layout that Lockstep does not run.", excerpt(entry.name));
    }
    modules.apply(entry, [&](StoredModule& module) { module.format = entry.format; });
  }
  for (const AdaptedModule& entry : adapted) {
    if (entry.rank < 1 || entry.rank > kMaxAdapterRank) {
      throw bad_input("The adapter has a rank of {} for {}. Lockstep supports 1 to {}.", entry.rank,
                      excerpt(entry.name), kMaxAdapterRank);
    }
    modules.apply(entry, [&](StoredModule& module) {
      if (module.experts > 0) {
        throw bad_input("The adapter changes the expert {}. Merge it into the model with PEFT's merge_and_unload().",
                        excerpt(entry.name));
      }
      module.adapter_rank = entry.rank;
      module.adapter_scale = static_cast<float>(entry.scale);
    });
  }

  config.is_quantised |= !quantised.empty();
  config.embedding = modules.embedding;
  config.head = modules.head;
  config.layers = {};
  for (const LayerSpec& layer : modules.layers) {
    config.layers.push_back(layer);
    if (std::ssize(config.layers.variants()) > kMaxLayerVariants) {
      throw bad_input("The model's layers mix formats and adapter ranks in more than {} ways.", kMaxLayerVariants);
    }
  }
}

}  // namespace lockstep
