#include "engine/inference/model/weights/checkpoint_match.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/inference/checkpoint/tensor_values.h"
#include "engine/inference/model/layout.h"
#include "engine/inference/model/weights/stored_tensors.h"

namespace lockstep {
namespace {

/// Masks, position tables and the state of training or serving libraries. None is a learned weight.
constexpr auto kBufferEndings = std::to_array<std::string_view>(
    {".attn.bias", ".attention.bias", ".masked_bias", ".causal_mask", ".position_ids", ".attn.embed_positions",
     ".inv_freq", ".original_inv_freq", ".cos_cached", ".sin_cached", ".rope.freqs", ".freqs_cis", "._extra_state",
     ".version", ".k_scale", ".v_scale", ".kv_scale"});

/// Words in the names of modules that stand beside the decoder, and that a prompt of text never passes.
constexpr auto kSideModuleWords =
    std::to_array<std::string_view>({// Other heads
                                     "head", "score", "classifier", "qa_outputs", "pooler", "reward", "regression",
                                     // Other media
                                     "vision", "visual", "image", "video", "audio", "speech", "projector", "resampler",
                                     "connector", "multi_modal", "mm_",
                                     // Draft layers
                                     "mtp", "nextn", "draft", "medusa", "eagle"});

bool is_buffer(std::string_view name) {
  const std::string dotted = "." + std::string(name);
  return std::ranges::any_of(kBufferEndings, [&](std::string_view ending) { return dotted.ends_with(ending); });
}

bool is_in_side_module(std::string_view name, const ModelConfig& config) {
  const std::string_view module = name.substr(0, name.find('.'));
  const auto is_in_name = [&](std::string_view word) { return module.find(word) != std::string_view::npos; };
  return module != config.head.module.name && std::ranges::any_of(kSideModuleWords, is_in_name);
}

std::optional<int> layer_in_name(std::string_view name, const ModelConfig& config) {
  const std::string_view stem = config.layer_prefix;
  if (!name.starts_with(stem)) return std::nullopt;
  int layer = 0;
  const auto parsed = std::from_chars(name.data() + stem.size(), name.data() + name.size(), layer);
  return parsed.ec == std::errc() ? std::optional(layer) : std::nullopt;
}

/// The tensors that are loaded, by their names without the base prefix.
class LoadedTensors {
 public:
  LoadedTensors(const Checkpoint& checkpoint, const ModelConfig& config) : checkpoint_(checkpoint) {
    const ShardLayout layout(config);
    for (const LocalTensor& stack : layout.tensors()) {
      for (const LocalTensor& tensor : stack.members()) {
        for (const TensorPiece& piece : tensor.pieces) {
          by_name_[tensor.stored_name(piece)] = &find_stored(checkpoint, config, tensor, piece);
        }
      }
    }
    for (const auto& [block, layer] : layout.blocks()) {
      for (const std::string_view module : block->unused_modules)
        unused_.insert(config.prefix_of(layer).append(module));
    }
    // A tied head that is stored too has been found to be a copy, and need not be compared again.
    const StoredTensor* head = find_weight(checkpoint, config, config.head.module);
    if (head == nullptr) head = find_weight(checkpoint, config, config.embedding.tokens);
    by_name_["lm_head.weight"] = head;
    by_name_["lm_head.decoder.weight"] = head;  // As the first releases of GPT-2 call it.
  }

  /// Whether the model computes the same with `stored` as with what is loaded.
  bool cover(const std::string& name, const StoredTensor& stored) const {
    if (unused_.contains(name.substr(0, name.rfind('.')))) return true;
    if (const StoredTensor* loaded = find(name)) {
      return loaded == &stored || have_same_values(checkpoint_, *loaded, stored);
    }

    constexpr std::string_view kBias = ".bias";
    if (!name.ends_with(kBias) || stored.shape.size() != 1) return false;
    const StoredTensor* weight = find(name.substr(0, name.size() - kBias.size()) + ".weight");
    return weight != nullptr && std::ranges::count(weight->shape, stored.shape[0]) > 0 &&
           is_all_zero(checkpoint_, stored);
  }

 private:
  const StoredTensor* find(const std::string& name) const {
    const auto entry = by_name_.find(name);
    return entry != by_name_.end() ? entry->second : nullptr;
  }

  const Checkpoint& checkpoint_;
  std::map<std::string, const StoredTensor*> by_name_;
  std::set<std::string> unused_;
};

}  // namespace

bool stores_untied_head(const Checkpoint& checkpoint, const ModelConfig& config) {
  const StoredTensor* head = find_weight(checkpoint, config, config.head.module);
  if (!config.head.tied || head == nullptr) return false;
  const EmbeddingSpec& embedding = config.embedding;
  const StoredTensor& tokens =
      find_stored(checkpoint, config, weight_name(embedding.tokens), {embedding.vocabulary, embedding.width});
  return head != &tokens && !have_same_values(checkpoint, tokens, *head);
}

void check_tensors(const Checkpoint& checkpoint, const ModelConfig& config) {
  const LoadedTensors loaded(checkpoint, config);
  for (const StoredTensor& stored : checkpoint.tensors()) {
    const std::string name(config.without_prefix(stored.name));
    if (stored.is_empty() || is_buffer(name) || is_in_side_module(name, config) || loaded.cover(name, stored)) continue;
    const int layer = layer_in_name(name, config).value_or(0);
    if (layer >= config.layers.size() + config.draft_layers) {
      throw bad_input("The checkpoint holds {}, but its config.json has only {} layers.", excerpt(stored.name),
                      config.layers.size());
    }
    if (layer < config.layers.size()) {
      throw bad_input(
          "The checkpoint holds {}, which its config.json does not call for, and the model would give other answers "
          "without it. Correct config.json, or remove the tensor.",
          excerpt(stored.name));
    }
  }
}

}  // namespace lockstep
