#pragma once

#include <filesystem>
#include <vector>

#include "engine/inference/checkpoint/checkpoint.h"

namespace lockstep {

/// Replaces the parts of each quantised matrix with one tensor, and drops the scales of activations and caches. Parts
/// that make no matrix that the settings in `folder` allow are bad input. The tensors that come back read from `files`.
std::vector<StoredTensor> join_quantised_parts(std::vector<StoredTensor> tensors, const OpenFiles& files,
                                               const std::filesystem::path& folder);

}  // namespace lockstep
