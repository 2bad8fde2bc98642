#include "engine/text/tokens/older_files.h"

#include <algorithm>
#include <cctype>
#include <sstream>

#include "engine/base/error.h"
#include "engine/base/model_files.h"
#include "engine/text/tokens/bpe.h"
#include "engine/text/tokens/sentencepiece.h"
#include "engine/text/utf8.h"

namespace lockstep::tokens {
namespace {

namespace fs = std::filesystem;
using Role = SentencePieceModel::Role;

constexpr size_t kMaxFileBytes = size_t{32} << 20;
constexpr const char* kEndOfText = "<|endoftext|>";
constexpr const char* kSpaceMarker = "▁";
constexpr const char* kQwenWord =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

/// What tells transformers how to use the files.
struct Family {
  std::string model_type;
  std::string tokenizer_class;  ///< Without "Fast". Empty if none is named.

  explicit Family(const TokenizerSettings& settings) {
    const Json config = read_optional_object(settings.folder / "config.json");
    model_type = string_member(config, "model_type").value_or("");
    tokenizer_class = string_member(settings.values, "tokenizer_class")
                          .value_or(string_member(config, "tokenizer_class").value_or(""));
    if (tokenizer_class.ends_with("Fast")) tokenizer_class.resize(tokenizer_class.size() - 4);
  }

  void require_class(std::initializer_list<std::string_view> known) const {
    if (tokenizer_class.empty() || std::ranges::count(known, tokenizer_class) > 0) return;
    throw bad_input("the tokenizer_class {} needs a tokenizer.json, which save_pretrained() writes", tokenizer_class);
  }
};

Json sequence(const char* list_key, Json steps) { return {{"type", "Sequence"}, {list_key, std::move(steps)}}; }

Json replacing(const char* old_text, const char* new_text) {
  return {{"type", "Replace"}, {"pattern", {{"String", old_text}}}, {"content", new_text}};
}

Json isolating(const std::string& regex) {
  return {{"type", "Split"}, {"pattern", {{"Regex", regex}}}, {"behavior", "Isolated"}};
}

/// One a line. Git on Windows ends each with a carriage return, which no byte-level token holds.
Json read_merges(const fs::path& file) {
  const std::string content = read_model_file(file, kMaxFileBytes);
  if (utf8::find_invalid(content)) throw bad_input("{} is not UTF-8", file.filename().string());
  std::istringstream lines(content.starts_with("\uFEFF") ? content.substr(3) : content);
  Json merges = Json::array();
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty()) merges.push_back(line);
    if (merges.size() > kMaxMerges) throw bad_input("{} has more than {} merges", file.filename().string(), kMaxMerges);
  }
  if (merges.empty()) throw bad_input("{} is empty", file.filename().string());
  return merges;
}

/// merges.txt does not say how long it is, but nearly every token that joins two others has a line in it.
void check_merges_are_whole(const Json::object_t& vocabulary, size_t merges) {
  constexpr size_t kSingleBytes = 256;
  constexpr size_t kLongestPart = 256;
  constexpr size_t kAllowedWithout = 32;  // Tokens that were put in by hand.
  if (vocabulary.size() <= kSingleBytes + merges + kAllowedWithout) return;
  const auto joins_two = [&](const auto& entry) {
    const std::string_view token = entry.first;
    for (size_t cut = 1; cut < std::min(token.size(), kLongestPart); ++cut) {
      if (vocabulary.contains(token.substr(0, cut)) && vocabulary.contains(token.substr(cut))) return true;
    }
    return false;
  };
  const size_t needed = std::ranges::count_if(vocabulary, joins_two);
  if (needed > merges + kAllowedWithout) {
    throw bad_input("merges.txt is incomplete: it has {} lines, and the vocabulary needs about {}", merges, needed);
  }
}

/// A regular expression that matches the longest of the texts.
std::string any_of(std::vector<std::string> texts) {
  std::ranges::sort(texts, std::greater(), &std::string::size);
  std::string regex;
  for (const std::string& text : texts) {
    if (!regex.empty()) regex += '|';
    for (const char byte : text) {
      if (std::ispunct(static_cast<unsigned char>(byte)) != 0) regex += '\\';
      regex += byte;
    }
  }
  return regex;
}

Json describe_model(const SentencePieceModel& model) {
  Json vocabulary = Json::object();
  for (size_t id = 0; id < model.pieces.size(); ++id) vocabulary[model.pieces[id].text] = id;
  Json merges = Json::array();
  for (const auto& [left, right] : rank_merges(model)) merges.push_back(Json::array({left, right}));
  return {{"type", "BPE"},    {"vocab", std::move(vocabulary)},       {"merges", std::move(merges)},
          {"fuse_unk", true}, {"byte_fallback", model.byte_fallback}, {"unk_token", model.unknown}};
}

Json describe_decoder(bool strips_prefix) {
  Json steps = Json::array({replacing(kSpaceMarker, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}});
  if (strips_prefix) steps.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}});
  return sequence("decoders", std::move(steps));
}

}  // namespace

Json describe_byte_level(const fs::path& vocabulary_file, TokenizerSettings& settings) {
  const Family family(settings);
  family.require_class({"GPT2Tokenizer", "Qwen2Tokenizer"});
  const bool is_qwen = family.tokenizer_class == "Qwen2Tokenizer" || family.model_type == "qwen2" ||
                       (family.tokenizer_class.empty() && family.model_type == "qwen3");
  for (const char* key : {"unk_token", "eos_token", is_qwen ? "pad_token" : "bos_token"}) {
    settings.set_default_token(key, kEndOfText);
  }

  Json description = {{"decoder", {{"type", "ByteLevel"}}}};
  Json& model = description["model"];
  model["vocab"] = parse_json(read_model_file(vocabulary_file, kMaxFileBytes), vocabulary_file.string());
  model["merges"] = read_merges(settings.folder / "merges.txt");
  check_merges_are_whole(model["vocab"].get_ref<const Json::object_t&>(), model["merges"].size());
  const Json bytes = {
      {"type", "ByteLevel"}, {"add_prefix_space", settings.flag("add_prefix_space", false)}, {"use_regex", !is_qwen}};
  description["pre_tokenizer"] =
      is_qwen ? sequence("pretokenizers", Json::array({isolating(kQwenWord), bytes})) : bytes;
  if (is_qwen) description["normalizer"] = {{"type", "NFC"}};
  return description;
}

Json describe_sentencepiece(const fs::path& file, TokenizerSettings& settings) {
  const Family family(settings);
  family.require_class({"LlamaTokenizer", "LLaMATokenizer"});
  const SentencePieceModel model = parse_sentencepiece(read_model_file(file, kMaxFileBytes));
  settings.set_default_token("unk_token", model.unknown);
  settings.set_default_token("bos_token", model.begin);
  settings.set_default_token("eos_token", model.end);
  settings.values["add_bos_token"] = settings.flag("add_bos_token", true);

  // For Mistral, transformers keeps close to SentencePiece itself. For Llama it has a class with rules of its own.
  const bool is_mistral = family.model_type == "mistral";
  const bool prefix = is_mistral ? model.adds_prefix_space : settings.flag("add_prefix_space", model.adds_prefix_space);
  const bool legacy = settings.flag("legacy", is_mistral);
  Json description = {{"model", describe_model(model)}, {"decoder", describe_decoder(prefix)}};
  if (is_mistral && legacy && prefix) {
    description["normalizer"] = {{"type", "Prepend"}, {"prepend", kSpaceMarker}};
    for (Json& token : settings.added_tokens) token["normalized"] = false;
  }
  Json splitters = Json::array({{{"type", "Metaspace"},
                                 {"replacement", kSpaceMarker},
                                 {"add_prefix_space", prefix},
                                 {"prepend_scheme", legacy ? "always" : "first"},
                                 {"split", false}}});

  std::vector<std::string> whole_words;
  for (size_t id = 0; id < model.pieces.size(); ++id) {
    const auto& [text, score, role] = model.pieces[id];
    if (role == Role::UserDefined && is_mistral) {
      whole_words.push_back(text);
    } else if (role == Role::UserDefined || role == Role::Control) {
      description["added_tokens"].push_back(
          {{"id", id}, {"content", text}, {"normalized", false}, {"special", role == Role::Control}});
    }
  }
  if (!whole_words.empty()) {
    splitters.push_back(isolating(any_of(std::move(whole_words))));
    description["model"]["ignore_merges"] = true;
  }
  description["pre_tokenizer"] = sequence("pretokenizers", std::move(splitters));
  return description;
}

}  // namespace lockstep::tokens
