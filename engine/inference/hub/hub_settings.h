#pragma once

#include <array>
#include <chrono>
#include <filesystem>
#include <span>
#include <string>

#include "engine/base/setting.h"

namespace lockstep {

/// The variables that may hold the hub's token. The first that is set counts.
inline constexpr std::array kHubTokenVariables = {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"};

/// What the Hugging Face variables say, read as huggingface_hub reads them.
struct HubSettings {
  std::string endpoint;      ///< Without a final slash.
  std::string token;         ///< Empty if there is none.
  std::string token_source;  ///< The variable or the file that holds it.
  std::filesystem::path cache;
  bool offline = false;
  std::chrono::seconds lookup_timeout{};
  std::chrono::seconds download_timeout{};

  /// `overrides` win over this process's variables, and a later one over an earlier.
  static HubSettings from_environment(std::span<const Setting> overrides = {});
};

/// Replaces a leading `~` with the home folder.
std::filesystem::path expand_home(const std::string& path);

}  // namespace lockstep
