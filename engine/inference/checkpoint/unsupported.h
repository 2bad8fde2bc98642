#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "engine/inference/checkpoint/checkpoint.h"

/// Adapters and quantised weights, which are bad input that says what they are and what to use instead.
namespace lockstep {

/// Looks for the files that mark them in a model, named by folder or hub name.
void refuse_marked_model(const std::string& model, const std::function<bool(const std::string& file)>& has_file);

/// The same for a folder, or for a file that was given in place of one. It knows GGUF too.
void refuse_unsupported_files(const std::filesystem::path& path);

/// Looks at the names that quantisers give to packed weights and their scales.
void refuse_quantised_tensor(const StoredTensor& tensor);

}  // namespace lockstep
