#include "engine/inference/text/tokenizer/older_files.h"

#include <algorithm>
#include <sstream>

#include "engine/base/error.h"
#include "engine/base/unicode/utf8.h"
#include "engine/inference/text/tokenizer/bpe.h"
#include "engine/inference/text/tokenizer/sentencepiece_bpe.h"
#include "engine/inference/text/tokenizer/word_patterns.h"
#include "engine/os/model_files.h"

namespace lockstep::tokens {
namespace {

namespace fs = std::filesystem;
using Role = SentencePieceModel::Role;

constexpr size_t kMaxFileBytes = size_t{32} << 20;
constexpr const char* kEndOfText = "<|endoftext|>";
constexpr const char* kSpaceMarker = "▁";

/// Without a class that is named, the files speak for themselves.
void require_class(const TokenizerSettings& settings, std::initializer_list<std::string_view> known) {
  const std::string name = settings.named_class();
  if (name.empty() || std::ranges::count(known, name) > 0) return;
  throw bad_input("the tokenizer_class {} needs a tokenizer.json, which save_pretrained() writes", name);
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

}  // namespace

Json sequence(const char* list_key, Json steps) { return {{"type", "Sequence"}, {list_key, std::move(steps)}}; }

Json isolating(const std::string& regex) {
  return {{"type", "Split"}, {"pattern", {{"Regex", regex}}}, {"behavior", "Isolated"}};
}

Pipeline read_byte_level(const fs::path& vocabulary_file, TokenizerSettings& settings, Json& /*added_tokens*/) {
  require_class(settings, {"GPT2Tokenizer", "Qwen2Tokenizer"});
  const std::string model_type = settings.model_type();
  const bool is_qwen = settings.named_class() == "Qwen2Tokenizer" || model_type == "qwen2" ||
                       (settings.named_class().empty() && model_type == "qwen3");
  for (const char* key : {"unk_token", "eos_token", is_qwen ? "pad_token" : "bos_token"}) {
    settings.set_default_token(key, kEndOfText);
  }

  Json description = {{"decoder", {{"type", "ByteLevel"}}}};
  Json& model = description["model"];
  model["vocab"] = parse_json(read_model_file(vocabulary_file, kMaxFileBytes), vocabulary_file.string());
  model["merges"] = read_merges(settings.folder / "merges.txt");
  check_merges_are_whole(model["vocab"].get_ref<const Json::object_t&>(), model["merges"].size());
  const bool adds_space = settings.flag("add_prefix_space").value_or(false);
  const Json bytes = {{"type", "ByteLevel"}, {"add_prefix_space", adds_space}, {"use_regex", !is_qwen}};
  description["pre_tokenizer"] =
      is_qwen ? sequence("pretokenizers", Json::array({isolating(kQwenWord), bytes})) : bytes;
  if (is_qwen) description["normalizer"] = {{"type", "NFC"}};
  return build_pipeline(description);
}

Pipeline read_sentencepiece(const fs::path& file, TokenizerSettings& settings, Json& added_tokens) {
  require_class(settings, {"LlamaTokenizer", "LLaMATokenizer"});
  return build_sentencepiece(parse_sentencepiece(read_model_file(file, kMaxFileBytes)), settings, added_tokens);
}

Pipeline build_sentencepiece(const SentencePieceModel& model, TokenizerSettings& settings, Json& added_tokens) {
  settings.values["add_bos_token"] = settings.flag("add_bos_token").value_or(true);
  settings.set_default_token("unk_token", model.unknown);
  settings.set_default_token("bos_token", model.begin);
  settings.set_default_token("eos_token", model.end);
  for (Json& token : settings.added_tokens) token["normalized"] = false;  // SentencePiece never sees these.

  Pipeline pipeline;
  pipeline.model = std::make_unique<SentencePieceBpe>(model);
  pipeline.normalizer = {replace(Pattern::literal(" "), kSpaceMarker)};
  pipeline.decoding.rewrites = {replace(Pattern::literal(kSpaceMarker), " ")};
  pipeline.decoding.spelling = ByteSpelling::ByteTokens;
  if (model.adds_prefix_space && settings.flag("add_prefix_space").value_or(true)) {
    pipeline.dummy_prefix = settings.flag("legacy").value_or(true) ? PrependScheme::Always : PrependScheme::First;
    pipeline.decoding.stripped = " ";
    pipeline.decoding.stripped_count = 1;
  }
  for (size_t id = 0; id < model.pieces.size(); ++id) {
    const auto& [text, score, role] = model.pieces[id];
    pipeline.decoding.pieces.push_back({text});
    // A user-defined piece is looked for once spaces have become markers, so one that holds a space is never found.
    const bool special = role == Role::Control || role == Role::Unknown;
    if (!text.empty() && (special || (role == Role::UserDefined && text.find(' ') == std::string::npos))) {
      added_tokens.push_back({{"id", id}, {"content", text}, {"special", special}});
    }
  }
  return pipeline;
}

}  // namespace lockstep::tokens
