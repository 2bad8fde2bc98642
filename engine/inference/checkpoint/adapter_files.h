#pragma once

#include <filesystem>
#include <vector>

/// The files of a PEFT adapter's folder.
namespace lockstep {

inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";

inline std::vector<std::filesystem::path> list_adapter_files(const std::filesystem::path& folder) {
  return {folder / kAdapterConfigFile, folder / kAdapterWeightsFile};
}

}  // namespace lockstep
