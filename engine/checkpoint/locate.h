#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "engine/base/error.h"

namespace lockstep {

enum class ModelParts : uint8_t {
  Config,  ///< config.json alone.
  Text,    ///< With the tokenizer, chat template and generation defaults, where the model has them.
  Everything,
};

struct DownloadProgress {
  std::string file;
  int64_t done_bytes = 0;  ///< Over all files that have to be fetched.
  int64_t total_bytes = 0;
};

/// Returns false to give up, which makes locate_model throw.
using DownloadObserver = std::function<bool(const DownloadProgress&)>;

/// The model is not here and cannot be fetched from here, so another computer might supply it.
class ModelAbsent : public Error {
 public:
  explicit ModelAbsent(const Error& cause) : Error(cause) {}
};

/// "name" or "owner/name".
bool is_hub_name(std::string_view name);

/// The folder of a model: `name` itself if it is a folder, or else its snapshot in the Hugging Face cache, after
/// downloading what is missing. A model that does not exist is bad input; a failed download is an environment error.
std::filesystem::path locate_model(const std::string& name, ModelParts parts, const DownloadObserver& observer = {});

}  // namespace lockstep
