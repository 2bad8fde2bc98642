#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "engine/inference/checkpoint/checkpoint.h"

/// Adapters and the kinds of quantised weights that are not read, which are bad input that says what they are and what
/// to use instead.
namespace lockstep {

/// Looks for the files that mark them in a model, named by folder or hub name.
void refuse_marked_model(const std::string& model, const std::function<bool(const std::string& file)>& has_file);

/// The same for a folder.
void refuse_unsupported_files(const std::filesystem::path& path);

/// The values of quant_method that are read, for messages.
inline constexpr const char* kQuantMethodsRead = "compressed-tensors, awq, gptq, auto-round, fp8, modelopt and mxfp4";

[[nodiscard]] Error unread_quantisation(std::string_view evidence, std::string_view method);

/// Looks for the names that other quantisers give to packed weights and their scales.
void refuse_quantised_tensor(const StoredTensor& tensor);

}  // namespace lockstep
