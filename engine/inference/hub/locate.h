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
#include "engine/inference/checkpoint/binary_file.h"
#include "engine/inference/hub/hub_settings.h"

namespace lockstep {

enum class ModelParts : uint8_t {
  Config,  ///< config.json, and a quantiser's settings beside it.
  Text,    ///< With the tokenizer, chat template and generation defaults, where the model has them.
  Everything,
  Adapter,  ///< The files of a PEFT adapter, in place of a model's.
};

/// The model is not here and cannot be fetched from here, so another computer might supply it.
class ModelAbsent : public Error {
 public:
  explicit ModelAbsent(const Error& cause) : Error(cause) {}
};

class AdapterAbsent : public ModelAbsent {
 public:
  using ModelAbsent::ModelAbsent;
};

class DraftModelAbsent : public ModelAbsent {
 public:
  using ModelAbsent::ModelAbsent;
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

/// "name" or "owner/name", with ":TAG" for a GGUF model.
bool is_hub_name(std::string_view model);

/// The folder of a model: `name` itself if it is a folder, or else its snapshot in the Hugging Face cache, after
/// downloading what is missing. A model that does not exist is bad input; a failed download is an environment error.
/// For a GGUF model it is the first file or, unless Everything is asked for, perhaps only its saved header.
std::filesystem::path locate_model(const std::string& name, ModelParts parts, const DownloadObserver& observer = {},
                                   const HubAccess& access = {});

/// The same for a PEFT adapter, at the hub's main branch whatever the commit of `access`.
std::filesystem::path locate_adapter(const std::string& name, const DownloadObserver& observer, HubAccess access);

/// The weight files that a hub model's snapshot still lacks, for a Checkpoint to read their headers by range requests.
/// Only an index is downloaded. There are none for a folder, or if HF_HUB_OFFLINE is set.
RemoteFiles find_remote_weights(const std::string& name, const std::filesystem::path& snapshot,
                                const HubAccess& access = {});

/// The commit of a hub model's main branch. Nothing if the hub does not tell.
std::optional<std::string> find_main_commit(const std::string& model, HubSettings settings);

/// The files besides its weights that a model is read from, where it has them.
std::vector<std::string> text_file_names();

}  // namespace lockstep
