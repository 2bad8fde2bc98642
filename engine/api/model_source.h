#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/api/stored_modules.h"
#include "engine/base/dtype.h"

/// What a controller and its hosts tell each other of a model.
namespace lockstep {

/// All that planning needs to know of a model. A host makes it, so the controller needs no copy of the model.
struct ModelDescription {
  std::string config_json;
  std::optional<DType> stored_type;  ///< Of the weights, if they were looked at.
  bool untied_head = false;          ///< The config ties the head, but the weights have one that differs.
  std::vector<QuantisedModule> quantised_modules;
  std::vector<AdaptedModule> adapted_modules;

  /// The draft model, if one was named. Otherwise the draft layer, if the weights have one that can be loaded or, where
  /// they were not looked at, if the config declares one.
  std::optional<DraftSource> draft;
};

/// How one job uses the hub, where that differs from what this process's variables say.
struct HubAccess {
  std::string commit;  ///< In place of the main branch. If the cache has it, the hub is not asked.
  std::string token;
  bool token_on_request = false;  ///< There is a token, which is to be asked for only if something needs it.
};

struct DownloadProgress {
  std::string file;
  int64_t done_bytes = 0;  ///< Over all files that have to be fetched.
  int64_t total_bytes = 0;
};

/// Returns false to give up, which makes the download throw.
using DownloadObserver = std::function<bool(const DownloadProgress&)>;

struct FileHash {
  std::string name;  ///< Without its folder.
  uint64_t hash = 0;

  bool operator==(const FileHash&) const = default;
};

}  // namespace lockstep
