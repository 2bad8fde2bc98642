#include "engine/inference/model/weights/adapter.h"

#include <set>

#include <fmt/ranges.h>

#include "engine/base/error.h"
#include "engine/inference/checkpoint/adapter_files.h"
#include "engine/inference/model/layout.h"
#include "engine/inference/model/matrices.h"
#include "engine/inference/model/weights/adapter_config.h"
#include "engine/os/model_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kEndingOfA = ".lora_A.weight";

std::string_view without_prefix(std::string_view name, std::string_view prefix) {
  return name.substr(name.starts_with(prefix) ? prefix.size() : 0);
}

/// As the base model calls it.
std::string_view unwrapped_name(const StoredTensor& tensor) { return without_prefix(tensor.name, "base_model.model."); }

fs::path weights_file(const fs::path& folder) {
  if (is_listed(folder / kAdapterWeightsFile)) return folder / kAdapterWeightsFile;
  throw bad_input("{} has no {}. Save the adapter with PEFT's save_pretrained(), as safetensors.", folder.string(),
                  kAdapterWeightsFile);
}

std::vector<AdaptedModule> find_modules(const Adapter& adapter, const AdapterConfig& settings,
                                        const ModelConfig& config) {
  std::vector<AdaptedModule> modules;
  for (const auto& [name, layer, path, experts] : list_matrices(config)) {
    const StoredTensor* a = adapter.find(path + std::string(kEndingOfA));
    if (a == nullptr || experts > 0) continue;
    std::string_view module = unwrapped_name(*a);
    module.remove_suffix(kEndingOfA.size());
    add_layer(modules, {std::string(name), {}, static_cast<int>(settings.rank_of(module)), settings.scale_of(module)},
              layer);
  }
  return modules;
}

/// `config` has the adapter's modules.
void check_tensors(const Adapter& adapter, const ModelConfig& config) {
  std::set<const StoredTensor*> used;
  for (const LocalTensor& tensor : ShardLayout(config).tensors()) {
    for (const TensorPiece& piece : tensor.pieces) {
      if (tensor.is_adapter() && !tensor.is_zero(piece)) used.insert(&adapter.find(tensor, piece));
    }
  }
  // Beside an adapter of the head, PEFT saves a copy of the head itself, which training left as it was.
  for (const char* part : {"weight", "bias"}) {
    used.insert(adapter.find(fmt::format("{}.base_layer.{}", config.head.module.name, part)));
  }
  for (const StoredTensor& stored : adapter.weights().tensors()) {
    if (used.contains(&stored)) continue;
    throw bad_input(
        "{} holds {}, which is not the A or B of one of this model's linear layers, experts apart. Check that the "
        "adapter is for this model, or merge the two with PEFT's merge_and_unload().",
        stored.file.string(), stored.name);
  }
}

}  // namespace

Adapter::Adapter(const fs::path& folder, const ModelConfig& config) : weights_(SafetensorsFile{weights_file(folder)}) {
  for (const StoredTensor& tensor : weights_.tensors()) {
    by_name_.emplace(config.without_prefix(unwrapped_name(tensor)), &tensor);
  }
}

const StoredTensor* Adapter::find(const std::string& name) const {
  const auto entry = by_name_.find(name);
  return entry != by_name_.end() ? entry->second : nullptr;
}

const StoredTensor& Adapter::find(const LocalTensor& tensor, const TensorPiece& piece) const {
  const StoredTensor* stored = find(tensor.stored_name(piece));
  if (stored == nullptr) throw bad_input("The adapter lacks the tensor {}.", tensor.stored_name(piece));
  if (const std::vector<int64_t> shape = tensor.stored_shape(piece); stored->shape != shape) {
    throw bad_input("In {}, the tensor {} has the shape [{}], but the model and {} call for [{}].",
                    stored->file.string(), stored->name, fmt::join(stored->shape, ", "), kAdapterConfigFile,
                    fmt::join(shape, ", "));
  }
  if (!stored->type) {
    throw bad_input("In {}, the tensor {} is of type {}. An adapter must be float32, bfloat16 or float16.",
                    stored->file.string(), stored->name, stored->type_name);
  }
  return *stored;
}

std::vector<AdaptedModule> describe_adapter(const fs::path& folder, ModelConfig config) {
  if (!is_listed(folder / kAdapterConfigFile)) {
    throw bad_input("{} has no {}, so it is not a PEFT adapter.", folder.string(), kAdapterConfigFile);
  }
  const AdapterConfig settings(read_model_file(folder / kAdapterConfigFile, kMaxConfigBytes));
  const Adapter adapter(folder, config);
  std::vector<AdaptedModule> modules = find_modules(adapter, settings, config);
  describe_matrices(config, {}, modules);
  check_tensors(adapter, config);
  if (modules.empty()) throw bad_input("The adapter in {} has no A and B matrices.", folder.string());
  return modules;
}

}  // namespace lockstep
