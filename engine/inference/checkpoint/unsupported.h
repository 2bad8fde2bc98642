#pragma once

#include <filesystem>
#include <string>

#include "engine/inference/checkpoint/checkpoint.h"

/// Adapters and the kinds of quantised weights that are not read, which are bad input that says what they are and what
/// to use instead.
namespace lockstep {

/// For a folder or hub name that was given as a model, and has an adapter's config.
[[nodiscard]] Error adapter_as_model(const std::string& model);

/// Throws that if the folder has one.
void refuse_adapter_folder(const std::filesystem::path& folder);

/// The values of quant_method that are read, for messages.
inline constexpr const char* kQuantMethodsRead = "compressed-tensors, awq, gptq, auto-round, fp8, modelopt and mxfp4";

[[nodiscard]] Error unread_quantisation(std::string_view evidence, std::string_view method);

/// Looks for the names that other quantisers give to packed weights and their scales.
void refuse_quantised_tensor(const StoredTensor& tensor);

}  // namespace lockstep
