#include "engine/inference/text/tokenizer_settings.h"

#include <charconv>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/inference/checkpoint/gguf/file_names.h"
#include "engine/inference/checkpoint/gguf/header.h"
#include "engine/inference/checkpoint/gguf/vocabulary.h"
#include "engine/os/model_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

Json read_listed_tokens(const Json& by_id, const fs::path& file) {
  Json tokens = Json::array();
  for (const auto& [key, token] : by_id.items()) {
    uint64_t id = 0;
    const auto [end, failure] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (failure != std::errc() || end != key.data() + key.size() || !string_member(token, "content")) {
      throw bad_input(R"(In {}, "added_tokens_decoder" must map ids to objects with a "content", and "{}" does not.)",
                      file.string(), excerpt(key));
    }
    tokens.emplace_back(token)["id"] = id;
  }
  return tokens;
}

/// Files spell "not set" as null, as an empty string, list or object, or as a token without text.
bool is_unset(const Json& value) { return value.empty() || token_text(value) == ""; }

Json read_set_values(const fs::path& file) {
  Json values = read_optional_object(file);
  std::erase_if(values.get_ref<Json::object_t&>(), [](const auto& member) { return is_unset(member.second); });
  return values;
}

}  // namespace

Json read_optional_object(const fs::path& file) {
  if (!is_listed(file)) return Json::object();
  Json object = parse_settings_json(read_model_file(file), file.string());
  if (!object.is_object()) throw bad_input("{} is damaged: it does not hold a JSON object.", file.string());
  return object;
}

fs::path tokenizer_config_file(const fs::path& model) {
  return gguf::is_gguf(model) ? model : model / kTokenizerSettingsFile;
}

Json read_tokenizer_config(const fs::path& model) {
  if (gguf::is_gguf(model)) return gguf::translate_tokenizer_config(gguf::read_metadata(model));
  return read_optional_object(model / kTokenizerSettingsFile);
}

std::optional<std::string> token_text(const Json& token) {
  return token.is_string() ? token.get<std::string>() : string_member(token, "content");
}

TokenizerSettings::TokenizerSettings(const fs::path& model_folder)
    : folder(model_folder), values(read_tokenizer_config(model_folder)) {
  // As in transformers, the older files count unless the newer one lists the added tokens itself.
  if (!is_unset(optional_member(values, "added_tokens_decoder"))) {
    lists_flags = true;
    added_tokens = read_listed_tokens(values.at("added_tokens_decoder"), folder / kTokenizerSettingsFile);
    return;
  }
  values.update(read_set_values(folder / "special_tokens_map.json"));
  const fs::path file = folder / "added_tokens.json";
  const Json ids = read_set_values(file);
  for (const auto& [text, id] : ids.items()) {
    if (!id.is_number_unsigned()) throw bad_input(R"(In {}, "{}" must have a token id.)", file.string(), excerpt(text));
    added_tokens.push_back({{"content", text}, {"id", id}});
  }
}

std::optional<bool> TokenizerSettings::flag(const char* key) const {
  const Json& value = optional_member(values, key);
  if (is_unset(value)) return std::nullopt;
  if (!value.is_boolean()) {
    throw bad_input(R"("{}" in {} must be true or false, not {})", key, kTokenizerSettingsFile,
                    excerpt(dump_json(value)));
  }
  return value.get<bool>();
}

std::string TokenizerSettings::named_class() const {
  std::optional<std::string> named = string_member(values, "tokenizer_class");
  if (named.value_or("").empty())
    named = string_member(read_optional_object(folder / "config.json"), "tokenizer_class");
  std::string name = named.value_or("");
  if (name.ends_with("Fast")) name.resize(name.size() - 4);
  return name;
}

std::string TokenizerSettings::model_type() const {
  return string_member(read_optional_object(folder / "config.json"), "model_type").value_or("");
}

void TokenizerSettings::set_default_token(const char* key, const std::string& text) {
  const Json& named = optional_member(values, key);
  const bool has_none = values.contains(key) && named.is_null() && flag(("add_" + std::string(key)).c_str()) != true;
  if (is_unset(named) && !has_none) values[key] = text;  // Early conversions of Llama name each special token as "".
}

}  // namespace lockstep
