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

/// A model's tokenizer_config.json, or the GGUF file whose metadata stands for one, and what that holds.
std::filesystem::path tokenizer_config_file(const std::filesystem::path& model);
Json read_tokenizer_config(const std::filesystem::path& model);

/// A token is given as its text, or as an object that holds it.
std::optional<std::string> token_text(const Json& token);

/// What tokenizer_config.json says, together with the older files that transformers merges into it.
struct TokenizerSettings {
  explicit TokenizerSettings(const std::filesystem::path& model_folder);

  /// A value that is neither true, false nor unset is bad input.
  std::optional<bool> flag(const char* key) const;

  /// The "tokenizer_class" here or in config.json, without "Fast". Both are empty if they are not set.
  std::string named_class() const;
  std::string model_type() const;

  /// Names a special token, such as "bos_token", unless the files do, or say by null that there is none and ask for
  /// none.
  void set_default_token(const char* key, const std::string& text);

  std::filesystem::path folder;
  Json values;
  /// As tokenizer.json lists them: "content", "id" and flags.
  Json added_tokens = Json::array();
  bool lists_flags = false;  ///< The older added_tokens.json has only texts and ids.
};

}  // namespace lockstep
