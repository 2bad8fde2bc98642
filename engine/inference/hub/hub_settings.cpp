#include "engine/inference/hub/hub_settings.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include <strings.h>
#include <unistd.h>

#include "engine/os/files.h"
#include "engine/os/folders.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

class HubVariables {
 public:
  explicit HubVariables(std::span<const Setting> overrides) : overrides_(overrides) {}

  std::optional<std::string> first_set(std::initializer_list<const char*> names) const {
    for (const char* name : names) {
      std::string value = environment_variable(name).value_or("");
      for (const Setting& setting : overrides_) {
        if (setting.name == name) value = setting.value;
      }
      if (!value.empty()) return value;
    }
    return std::nullopt;
  }

  fs::path path(std::initializer_list<const char*> names, const fs::path& fallback) const {
    const auto value = first_set(names);
    return value ? fs::absolute(expand_home(*value)) : fallback;
  }

  std::chrono::seconds timeout(const char* name, int64_t seconds) const {
    const std::string value = first_set({name}).value_or("");
    std::from_chars(value.data(), value.data() + value.size(), seconds);
    return std::chrono::seconds(std::clamp<int64_t>(seconds, 1, 600));
  }

 private:
  std::span<const Setting> overrides_;
};

bool is_true(const std::string& value) {
  return std::ranges::any_of(std::initializer_list<const char*>{"1", "on", "yes", "true"},
                             [&](const char* word) { return ::strcasecmp(value.c_str(), word) == 0; });
}

struct FoundToken {
  std::string value;
  std::string source;
};

FoundToken find_token(const HubVariables& variables, const fs::path& hub_home) {
  for (const char* name : kHubTokenVariables) {
    if (const auto value = variables.first_set({name})) return {*value, name};
  }
  const fs::path file = variables.path({"HF_TOKEN_PATH"}, hub_home / "token");
  return {::access(file.c_str(), R_OK) == 0 ? read_file(file, 4096) : "", file};
}

}  // namespace

HubSettings HubSettings::from_environment(std::span<const Setting> overrides) {
  const HubVariables variables(overrides);
  const fs::path hub_home = variables.path({"HF_HOME"}, user_folder(UserFolder::Cache) / "huggingface");
  std::string endpoint = variables.first_set({"HF_ENDPOINT"}).value_or("https://huggingface.co");
  while (endpoint.ends_with('/')) endpoint.pop_back();
  FoundToken token = find_token(variables, hub_home);
  std::erase_if(token.value, [](unsigned char c) { return c <= ' '; });
  return {.endpoint = endpoint,
          .token = token.value,
          .token_source = token.source,
          .cache = variables.path({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hub_home / "hub"),
          .offline = is_true(variables.first_set({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}).value_or("")),
          .lookup_timeout = variables.timeout("HF_HUB_ETAG_TIMEOUT", 10),
          .download_timeout = variables.timeout("HF_HUB_DOWNLOAD_TIMEOUT", 30)};
}

fs::path expand_home(const std::string& path) {
  return path == "~" || path.starts_with("~/") ? home_folder().string() + path.substr(1) : path;
}

}  // namespace lockstep
