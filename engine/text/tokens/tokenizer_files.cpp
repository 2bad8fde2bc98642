#include "engine/text/tokens/tokenizer_files.h"

#include <algorithm>
#include <array>
#include <map>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/base/model_files.h"
#include "engine/text/tokenizer_settings.h"
#include "engine/text/tokens/older_files.h"

namespace lockstep::tokens {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxCauseBytes = 1000;

struct Format {
  const char* file;
  Json (*describe)(const fs::path& file, TokenizerSettings& settings);  ///< Null for tokenizer.json itself.
};

constexpr auto kFormats = std::to_array<Format>(
    {{"tokenizer.json", nullptr}, {"tokenizer.model", describe_sentencepiece}, {"vocab.json", describe_byte_level}});

/// In the order in which transformers gives them ids.
constexpr std::array kNamedTokens = {"bos_token", "eos_token", "unk_token", "sep_token",
                                     "pad_token", "cls_token", "mask_token"};

const Format* find_format(const fs::path& folder) {
  const auto* format =
      std::ranges::find_if(kFormats, [&](const Format& each) { return is_listed(folder / each.file); });
  return format != kFormats.end() ? format : nullptr;
}

/// The added tokens of a description, by their text.
class AddedTokenList {
 public:
  explicit AddedTokenList(const Json& description) : vocabulary_(description.at("model").at("vocab")) {
    for (const Json& id : vocabulary_) reserve(id);
    for (const Json& token : optional_member(description, "added_tokens")) set(token);
  }

  /// Replaces any of the same text. An id in the vocabulary wins over the token's own, and that over a new one.
  void set(Json token) {
    const std::string text = token.at("content");
    const auto known = tokens_.find(text);
    if (known != tokens_.end()) {
      token["id"] = known->second.at("id");
    } else if (vocabulary_.contains(text)) {
      token["id"] = vocabulary_.at(text);
    } else if (!token.contains("id")) {
      token["id"] = next_id_;
    }
    reserve(token.at("id"));
    tokens_[text] = std::move(token);
  }

  /// A token that is listed already keeps its flags, except that it becomes special.
  void set_special(const Json& token) {
    const std::string text = token_text(token).value_or("");
    if (text.empty()) return;
    if (!contains(text)) set(token.is_object() ? token : Json{{"content", text}});
    Json& listed = tokens_.at(text);
    if (token.is_object() && !listed.contains("normalized")) listed["normalized"] = false;
    listed["special"] = true;
  }

  bool contains(const std::string& text) const { return tokens_.contains(text); }
  const Json& id_of(const std::string& text) const { return tokens_.at(text).at("id"); }

  Json to_json() const {
    Json list = Json::array();
    for (const auto& [text, token] : tokens_) list.push_back(token);
    return list;
  }

 private:
  void reserve(const Json& id) {
    if (id.is_number_unsigned()) next_id_ = std::max(next_id_, id.get<uint64_t>() + 1);
  }

  const Json& vocabulary_;
  std::map<std::string, Json> tokens_;
  uint64_t next_id_ = 0;
};

void add_configured_tokens(const TokenizerSettings& settings, AddedTokenList& list) {
  const bool has_flags = settings.values.contains("added_tokens_decoder");
  for (const Json& token : settings.added_tokens) {
    if (has_flags || !list.contains(token.at("content"))) list.set(token);
  }
  for (const char* key : kNamedTokens) list.set_special(optional_member(settings.values, key));
  for (const auto& [key, token] : settings.values.items()) {
    if (key.ends_with("_token")) list.set_special(token);
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    for (const Json& token : optional_member(settings.values, key)) list.set_special(token);
  }
}

/// The token that a setting such as "add_bos_token" asks for, if any.
std::vector<TokenId> token_if(const TokenizerSettings& settings, const char* flag, const char* key,
                              const AddedTokenList& list) {
  const std::string text = token_text(optional_member(settings.values, key)).value_or("");
  if (!settings.flag(flag, false) || text.empty()) return {};
  return {list.id_of(text).get<TokenId>()};
}

}  // namespace

bool has_tokenizer_files(const fs::path& folder) { return find_format(folder) != nullptr; }

Pipeline read_tokenizer_files(const fs::path& folder) {
  const Format* format = find_format(folder);
  if (format == nullptr) {
    throw bad_input("{} has no tokenizer.json, tokenizer.model, or vocab.json with merges.txt.", folder.string());
  }
  const fs::path file = folder / format->file;
  const bool is_older = format->describe != nullptr;
  TokenizerSettings settings(folder);
  Json description = is_older ? Json() : parse_json(read_model_file(file), file.string());
  try {
    if (is_older) description = format->describe(file, settings);
    AddedTokenList added(description);
    add_configured_tokens(settings, added);
    description["added_tokens"] = added.to_json();
    Pipeline pipeline = build_pipeline(description);
    if (is_older) {
      pipeline.prefix = token_if(settings, "add_bos_token", "bos_token", added);
      pipeline.suffix = token_if(settings, "add_eos_token", "eos_token", added);
    }
    return pipeline;
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    throw bad_input("{} is damaged: {}.", file.string(), excerpt(cause.substr(cause.find("] ") + 2), kMaxCauseBytes));
  } catch (const Error& error) {
    const std::string cause = excerpt(error.what(), kMaxCauseBytes);
    throw bad_input("Cannot use {}: {}{}", file.string(), cause, cause.ends_with('.') ? "" : ".");
  }
}

}  // namespace lockstep::tokens
