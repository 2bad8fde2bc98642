#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "engine/api/stored_modules.h"
#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/inference/model/config.h"

namespace lockstep {

/// The A and B matrices in the folder of a LoRA adapter, as PEFT saves it. Opening reads only their header.
class Adapter {
 public:
  /// `config` is the base model's.
  Adapter(const std::filesystem::path& folder, const ModelConfig& config);

  const Checkpoint& weights() const { return weights_; }

  /// A tensor that is missing, or has another shape or no weight type, is bad input.
  const StoredTensor& find(const LocalTensor& tensor, const TensorPiece& piece) const;

  /// Null if there is none. `name` is as LocalTensor::stored_name() gives it.
  const StoredTensor* find(const std::string& name) const;

 private:
  Checkpoint weights_;
  std::map<std::string, const StoredTensor*> by_name_;
};

/// Reads an adapter's config, and checks that its tensors fit the model and are all used. Whatever is wrong is bad
/// input.
std::vector<AdaptedModule> describe_adapter(const std::filesystem::path& folder, ModelConfig config);

}  // namespace lockstep
