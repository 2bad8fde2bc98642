#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace lockstep {

/// What the Hugging Face variables say, read as huggingface_hub reads them.
struct HubSettings {
  std::string endpoint;  ///< Without a final slash.
  std::string token;     ///< Empty if there is none.
  std::filesystem::path cache;
  bool offline = false;
  std::chrono::seconds lookup_patience{};
  std::chrono::seconds download_patience{};

  static HubSettings from_environment();
};

/// Replaces a leading `~` with the home folder.
std::filesystem::path expand_home(const std::string& path);

}  // namespace lockstep
