#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/inference/model/config.h"

namespace lockstep {

class Checkpoint;
struct StoredTensor;

/// The stored weight of a module outside the layers. Null if there is none, or only an empty placeholder.
const StoredTensor* find_weight(const Checkpoint& checkpoint, const ModelConfig& config, const StoredModule& module);

/// The stored tensor of that name, after any of the config's prefixes. One that is missing, or has another shape or no
/// weight type, is bad input. A `transposed` matrix has the reverse shape if it is quantised.
const StoredTensor& find_stored(const Checkpoint& checkpoint, const ModelConfig& config, const std::string& name,
                                std::vector<int64_t> shape, bool transposed = false);
const StoredTensor& find_stored(const Checkpoint& checkpoint, const ModelConfig& config, const LocalTensor& tensor,
                                const TensorPiece& piece);

/// Those of the config's matrices that the checkpoint stores quantised.
std::vector<QuantisedModule> find_quantised_modules(const Checkpoint& checkpoint, const ModelConfig& config);

std::string weight_name(const StoredModule& module);

}  // namespace lockstep
