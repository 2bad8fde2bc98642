#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/api/model_source.h"
#include "engine/base/error.h"
#include "engine/inference/hub/hub_settings.h"

namespace lockstep {

enum class ModelParts : uint8_t {
  Config,  ///< config.json alone.
  Text,    ///< With the tokenizer, chat template and generation defaults, where the model has them.
  Everything,
};

/// The model is not here and cannot be fetched from here, so another computer might supply it.
class ModelAbsent : public Error {
 public:
  explicit ModelAbsent(const Error& cause) : Error(cause) {}
};

/// Asks for the token of HubAccess::token_on_request: there is something to download, or the hub wants to know who
/// asks.
class TokenNeeded : public Error {
 public:
  explicit TokenNeeded(std::string cached = {})
      : Error(ErrorKind::Environment, "The download needs the hub's token."), cached_commit(std::move(cached)) {}

  /// If given, the cache has this commit, and the token would only tell whether the main branch is still there.
  std::string cached_commit;
};

/// "name" or "owner/name".
bool is_hub_name(std::string_view name);

/// The folder of a model: `name` itself if it is a folder, or else its snapshot in the Hugging Face cache, after
/// downloading what is missing. A model that does not exist is bad input; a failed download is an environment error.
std::filesystem::path locate_model(const std::string& name, ModelParts parts, const DownloadObserver& observer = {},
                                   const HubAccess& access = {});

/// The commit of a hub model's main branch. Nothing if the hub does not tell.
std::optional<std::string> find_main_commit(const std::string& model, HubSettings settings);

/// The files besides its weights that a model is read from, where it has them.
std::vector<std::string> text_file_names();

}  // namespace lockstep
