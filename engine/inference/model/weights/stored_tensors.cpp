#include "engine/inference/model/weights/stored_tensors.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "engine/base/error.h"
#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/inference/model/matrices.h"

namespace lockstep {
namespace {

const StoredTensor* find_named(const Checkpoint& checkpoint, const ModelConfig& config, const std::string& name) {
  for (const std::string_view prefix : config.prefixes()) {
    if (const StoredTensor* stored = checkpoint.find(std::string(prefix) + name)) return stored;
  }
  return nullptr;
}

/// Of two tied weights, a writer may keep either.
const StoredTensor* find_named_or_tied(const Checkpoint& checkpoint, const ModelConfig& config,
                                       const std::string& name) {
  const StoredTensor* stored = find_named(checkpoint, config, name);
  const bool is_tied = config.head.tied && name == weight_name(config.embedding.tokens);
  return stored == nullptr && is_tied ? find_weight(checkpoint, config, config.head.module) : stored;
}

QuantFormat stored_format(const Checkpoint& checkpoint, const ModelConfig& config, const Matrix& matrix) {
  const auto name_of = [&](int expert) { return expert_name(matrix.path, expert) + ".weight"; };
  const auto format_of = [&](int expert) {
    const StoredTensor* stored = find_named_or_tied(checkpoint, config, name_of(expert));
    return stored != nullptr && stored->quantised ? stored->quantised->format() : QuantFormat{};
  };
  const QuantFormat format = format_of(0);
  for (int expert = 1; expert < matrix.experts; ++expert) {
    if (format_of(expert) == format) continue;
    throw bad_input("The checkpoint quantises {} and {} differently. Lockstep needs one format for a layer's experts.",
                    name_of(0), name_of(expert));
  }
  return format;
}

}  // namespace

std::string weight_name(const StoredModule& module) { return std::string(module.name) + ".weight"; }

const StoredTensor* find_weight(const Checkpoint& checkpoint, const ModelConfig& config, const StoredModule& module) {
  const StoredTensor* stored = find_named(checkpoint, config, weight_name(module));
  return stored != nullptr && !stored->is_empty() ? stored : nullptr;
}

const StoredTensor& find_stored(const Checkpoint& checkpoint, const ModelConfig& config, const std::string& name,
                                std::vector<int64_t> shape, bool transposed) {
  const StoredTensor* stored = find_named_or_tied(checkpoint, config, name);
  if (stored == nullptr && name == weight_name(config.head.module)) {
    throw bad_input(
        "The checkpoint lacks the tensor {}, which its config.json calls for. If the model's head is its embedding, "
        "set \"tie_word_embeddings\" to true there.",
        name);
  }
  if (stored == nullptr) throw bad_input("The checkpoint lacks the tensor {}, which its config.json calls for.", name);
  if (stored->quantised && transposed) std::ranges::reverse(shape);
  if (stored->shape != shape) {
    throw bad_input("In {}, the tensor {} has the shape [{}], but config.json calls for [{}].", stored->file.string(),
                    stored->name, fmt::join(stored->shape, ", "), fmt::join(shape, ", "));
  }
  if (!stored->type && !stored->quantised) {
    throw bad_input("In {}, the tensor {} is of type {}. Lockstep reads float32, bfloat16 and float16.",
                    stored->file.string(), stored->name, stored->type_name);
  }
  return *stored;
}

const StoredTensor& find_stored(const Checkpoint& checkpoint, const ModelConfig& config, const LocalTensor& tensor,
                                const TensorPiece& piece) {
  return find_stored(checkpoint, config, tensor.stored_name(piece), tensor.stored_shape(piece),
                     piece.module.transposed);
}

std::vector<QuantisedModule> find_quantised_modules(const Checkpoint& checkpoint, const ModelConfig& config) {
  std::vector<QuantisedModule> modules;
  for (const Matrix& matrix : list_matrices(config)) {
    if (config.head.tied && matrix.path == config.head.module.name) continue;
    const QuantFormat format = stored_format(checkpoint, config, matrix);
    if (format) add_layer(modules, {std::string(matrix.module), {}, format}, matrix.layer);
  }
  return modules;
}

}  // namespace lockstep
