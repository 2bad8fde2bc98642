#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include <nlohmann/json.hpp>

#include "engine/base/json.h"

namespace lockstep {

constexpr const char* kTokenizerSettingsFile = "tokenizer_config.json";

/// A file that holds a JSON object. An absent one counts as empty.
Json read_optional_object(const std::filesystem::path& file);

/// A member that may be absent or null.
const Json& optional_member(const Json& object, const char* key);

std::optional<std::string> string_member(const Json& object, const char* key);

/// A token is given as its text, or as an object that holds it.
std::optional<std::string> token_text(const Json& token);

/// What tokenizer_config.json says, together with the older files that transformers merges into it.
struct TokenizerSettings {
  explicit TokenizerSettings(const std::filesystem::path& model_folder);

  /// A value that is neither true, false nor null is bad input.
  bool flag(const char* key, bool fallback) const;

  /// Names a special token, such as "bos_token", unless the files do.
  void set_default_token(const char* key, const std::string& text);

  std::filesystem::path folder;
  Json values;
  /// As tokenizer.json lists them: "content", "id" and flags.
  Json added_tokens = Json::array();
};

}  // namespace lockstep
