#include "engine/inference/text/tokenizer/tokenizer_files.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/inference/checkpoint/gguf/file_names.h"
#include "engine/inference/checkpoint/gguf/header.h"
#include "engine/inference/checkpoint/gguf/vocabulary.h"
#include "engine/inference/text/tokenizer/gguf_vocabulary.h"
#include "engine/inference/text/tokenizer/older_files.h"
#include "engine/inference/text/tokenizer_settings.h"
#include "engine/os/model_files.h"

namespace lockstep::tokens {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxCauseBytes = 1000;

/// For a few classes the settings overrule tokenizer.json, in transformers 4 at least, with which their models were
/// trained. For the others this drops those settings.
Pipeline read_tokenizer_json(Json description, TokenizerSettings& settings, Json& added_tokens) {
  std::string name = settings.named_class();
  if (name.empty() && std::set<std::string>{"llama", "mistral"}.contains(settings.model_type()))
    name = "LlamaTokenizer";
  const auto is_class = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, name) > 0;
  };

  if (is_class({"GPT2Tokenizer", "GPTNeoXTokenizer"}) && settings.flag("add_prefix_space").has_value() &&
      string_member(optional_member(description, "pre_tokenizer"), "type") == "ByteLevel") {
    description["pre_tokenizer"]["add_prefix_space"] = settings.values.at("add_prefix_space");
  }
  Pipeline pipeline = build_pipeline(description);
  added_tokens = optional_member(description, "added_tokens");

  if (is_class({"LlamaTokenizer", "LLaMATokenizer", "CodeLlamaTokenizer"})) {
    for (const auto& [key, text] : {std::pair("bos_token", "<s>"), {"eos_token", "</s>"}, {"unk_token", "<unk>"}}) {
      if (pipeline.model->find(text)) settings.set_default_token(key, text);
    }
  } else if (!is_class({"GemmaTokenizer", "GPTNeoXTokenizer", "CohereTokenizer"})) {
    settings.values.erase("add_bos_token");
    settings.values.erase("add_eos_token");
  }
  return pipeline;
}

struct Format {
  const char* file;
  Pipeline (*read)(const fs::path& file, TokenizerSettings& settings, Json& added_tokens);  ///< Null for the first.
};

constexpr auto kFormats = std::to_array<Format>(
    {{"tokenizer.json", nullptr}, {"tokenizer.model", read_sentencepiece}, {"vocab.json", read_byte_level}});

constexpr Format kGgufFormat{nullptr, read_gguf_vocabulary};

/// In the order in which transformers gives them ids.
constexpr std::array kNamedTokens = {"bos_token", "eos_token", "unk_token", "sep_token",
                                     "pad_token", "cls_token", "mask_token"};

const Format* find_format(const fs::path& folder) {
  if (gguf::is_gguf(folder)) return &kGgufFormat;
  const auto* format =
      std::ranges::find_if(kFormats, [&](const Format& each) { return is_listed(folder / each.file); });
  return format != kFormats.end() ? format : nullptr;
}

/// The added tokens for a pipeline that has none yet, by their text.
class AddedTokenList {
 public:
  AddedTokenList(const Pipeline& pipeline, const Json& listed)
      : vocabulary_(*pipeline.model), next_id_(pipeline.decoding.pieces.size()) {
    for (const Json& token : listed) set(token);
  }

  /// Replaces any of the same text. An id in the vocabulary wins over the token's own, and that over a new one.
  void set(Json token) {
    const std::string text = token.at("content");
    const auto known = tokens_.find(text);
    if (known != tokens_.end()) {
      token["id"] = known->second.at("id");
    } else if (const std::optional<TokenId> id = vocabulary_.find(text)) {
      token["id"] = static_cast<uint64_t>(*id);
    } else if (optional_member(token, "id").is_null()) {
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
    tokens_.at(text)["special"] = true;
  }

  bool contains(const std::string& text) const { return tokens_.contains(text); }
  TokenId id_of(const std::string& text) const { return tokens_.at(text).at("id").get<TokenId>(); }

  Json to_json() const {
    Json list = Json::array();
    for (const auto& [text, token] : tokens_) list.push_back(token);
    return list;
  }

 private:
  void reserve(const Json& id) {
    if (id.is_number_unsigned()) next_id_ = std::max(next_id_, id.get<uint64_t>() + 1);
  }

  const Model& vocabulary_;
  std::map<std::string, Json> tokens_;
  uint64_t next_id_;
};

void add_configured_tokens(const TokenizerSettings& settings, AddedTokenList& list) {
  for (const Json& token : settings.added_tokens) {
    if (settings.lists_flags || !list.contains(token.at("content"))) list.set(token);
  }
  for (const char* key : kNamedTokens) list.set_special(optional_member(settings.values, key));
  for (const auto& [key, token] : settings.values.items()) {
    if (key.ends_with("_token")) list.set_special(token);
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    for (const Json& token : optional_member(settings.values, key)) list.set_special(token);
  }
}

void apply_named_tokens(const TokenizerSettings& settings, const AddedTokenList& list, Pipeline& pipeline) {
  for (const auto& [key, token] : settings.values.items()) {
    const std::optional<std::string> text = token_text(token);
    if (text && !text->empty() && key.ends_with("_token")) pipeline.named_tokens[key] = *text;
  }
  const auto id_of = [&](const char* key) {
    const auto named = pipeline.named_tokens.find(key);
    return named != pipeline.named_tokens.end() ? std::optional(list.id_of(named->second)) : std::nullopt;
  };
  const auto surround = [&](const char* flag, const char* key, std::vector<TokenId>& side) {
    const std::optional<bool> wanted = settings.flag(flag);
    if (wanted == false) side.clear();
    if (const auto token = id_of(key); token && wanted == true) side = {*token};
  };
  surround("add_bos_token", "bos_token", pipeline.prefix);
  surround("add_eos_token", "eos_token", pipeline.suffix);
  pipeline.eos_token = id_of("eos_token");
}

}  // namespace

bool has_tokenizer_files(const fs::path& folder) {
  return gguf::is_gguf(folder) ? gguf::has_vocabulary(gguf::read_metadata(folder)) : find_format(folder) != nullptr;
}

Pipeline read_tokenizer_files(const fs::path& folder) {
  const Format* format = find_format(folder);
  if (format == nullptr) {
    throw bad_input("{} has no tokenizer.json, tokenizer.model, or vocab.json with merges.txt.", folder.string());
  }
  const fs::path file = format == &kGgufFormat ? folder : folder / format->file;
  const bool is_older = format->read != nullptr;
  TokenizerSettings settings(folder);
  Json description = is_older ? Json() : parse_json(read_model_file(file), file.string());
  try {
    Json listed = Json::array();
    Pipeline pipeline =
        is_older ? format->read(file, settings, listed) : read_tokenizer_json(std::move(description), settings, listed);
    AddedTokenList added(pipeline, listed);
    add_configured_tokens(settings, added);
    add_tokens(added.to_json(), pipeline);
    apply_named_tokens(settings, added, pipeline);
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
