#include "engine/inference/text/tokenizer/gguf_vocabulary.h"

#include <algorithm>
#include <array>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/base/strings.h"
#include "engine/inference/checkpoint/gguf/header.h"
#include "engine/inference/checkpoint/gguf/vocabulary.h"
#include "engine/inference/text/tokenizer/older_files.h"
#include "engine/inference/text/tokenizer/word_patterns.h"

namespace lockstep::tokens {
namespace {

using gguf::TokenType;

/// What the tokenizer.json has that a value of tokenizer.ggml.pre stands for.
struct PreTokenizer {
  std::string_view names;  ///< With spaces between them.
  const char* word;        ///< Null for GPT-2's pattern.
  bool isolates_digits = false;
  bool normalises = false;  ///< To NFC.
  bool ignores_merges = false;
  bool adds_bos = false;  ///< Unless the file says otherwise.
};

constexpr auto kPreTokenizers = std::to_array<PreTokenizer>({
    {.names = "gpt-2", .word = nullptr},
    {.names = "smollm starcoder refact", .word = nullptr, .isolates_digits = true},
    {.names = "llama-bpe llama3 llama-v3", .word = kLlama3Word, .ignores_merges = true, .adds_bos = true},
    {.names = "dbrx smaug-bpe", .word = kLlama3Word},
    {.names = "glm4", .word = kLlama3Word, .ignores_merges = true},
    {.names = "qwen2 deepseek-r1-qwen", .word = kQwenWord, .normalises = true},
    {.names = "qwen35", .word = kQwen35Word, .normalises = true},
    {.names = "tekken pixtral", .word = kTekkenWord, .ignores_merges = true, .adds_bos = true},
    {.names = "gpt-4o", .word = kGpt4oWord, .ignores_merges = true},
});

const PreTokenizer& find_pre_tokenizer(const gguf::Metadata& metadata) {
  const std::string_view name = metadata.text("tokenizer.ggml.pre").value_or("");
  std::string known;
  for (const PreTokenizer& each : kPreTokenizers) {
    if (std::ranges::count(lockstep::split_at(each.names, ' '), name) > 0) return each;
    known += (known.empty() ? "" : ", ") + replace_all(each.names, " ", ", ");
  }
  if (name.empty()) throw bad_input("it has no tokenizer.ggml.pre to say how text is cut. Convert the model again");
  throw bad_input(R"(its tokenizer.ggml.pre is "{}". Lockstep knows {})", excerpt(name), known);
}

Json describe_words(const PreTokenizer& pre) {
  Json steps = Json::array();
  if (pre.isolates_digits) steps.push_back({{"type", "Digits"}, {"individual_digits", true}});
  if (pre.word != nullptr) steps.push_back(isolating(pre.word));
  steps.push_back({{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", pre.word == nullptr}});
  return sequence("pretokenizers", std::move(steps));
}

/// Adds the file's tokens and merges to a tokenizer.json.
Pipeline build_gguf_bpe(const gguf::Metadata& metadata, Json description, Json& added_tokens) {
  Json& model = description["model"];
  model["merges"] = metadata.texts("tokenizer.ggml.merges");
  if (model["merges"].empty()) throw bad_input("it has no tokenizer.ggml.merges");

  Json& vocabulary = model["vocab"] = Json::object();
  const std::vector<gguf::Token> tokens = gguf::read_tokens(metadata);
  for (size_t id = 0; id < tokens.size(); ++id) {
    const auto& [text, type, score] = tokens[id];
    if (type == TokenType::Unused || text.empty()) continue;  // A padding row of the embedding.
    vocabulary.emplace(text, id);
    if (type == TokenType::Normal || type == TokenType::Byte) continue;
    added_tokens.push_back(
        {{"id", id}, {"content", text}, {"special", type != TokenType::UserDefined}, {"normalized", false}});
  }
  return build_pipeline(description);
}

Pipeline build_gguf_byte_level(const gguf::Metadata& metadata, TokenizerSettings& settings, Json& added_tokens) {
  const PreTokenizer& pre = find_pre_tokenizer(metadata);
  settings.values.emplace("add_bos_token", pre.adds_bos);
  Json description = {{"pre_tokenizer", describe_words(pre)}, {"decoder", {{"type", "ByteLevel"}}}};
  if (pre.normalises) description["normalizer"] = {{"type", "NFC"}};
  description["model"]["ignore_merges"] = pre.ignores_merges;
  return build_gguf_bpe(metadata, std::move(description), added_tokens);
}

/// BPE over characters, with SentencePiece's marker for spaces and its tokens for bytes.
Pipeline build_gguf_gemma4(const gguf::Metadata& metadata, TokenizerSettings& settings, Json& added_tokens) {
  settings.values["add_bos_token"] = true;  // Early files deny it, and the model needs it.
  const auto replacing = [](const char* text, const char* by) {
    return Json{{"type", "Replace"}, {"pattern", {{"String", text}}}, {"content", by}};
  };
  const Json decoders = {replacing("▁", " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}};
  return build_gguf_bpe(metadata,
                        {{"normalizer", replacing(" ", "▁")},
                         {"decoder", sequence("decoders", decoders)},
                         {"model", {{"byte_fallback", true}}}},
                        added_tokens);
}

Pipeline build_gguf_sentencepiece(const gguf::Metadata& metadata, TokenizerSettings& settings, Json& added_tokens) {
  const std::vector<gguf::Token> tokens = gguf::read_tokens(metadata);
  // A vocabulary that was converted from tokenizer.json has lost its scores, but lists its pieces in their order.
  const bool has_scores = std::ranges::count(tokens, tokens.front().score, &gguf::Token::score) != std::ssize(tokens);
  SentencePieceModel model;
  for (const auto& [text, type, score] : tokens) {
    if (text.size() > kMaxSentencePieceBytes)
      throw bad_input("it has a token longer than {} bytes", kMaxSentencePieceBytes);
    const bool is_padding = type == TokenType::Unused && text.starts_with("[PAD");
    // The converter turns the markers in a user-defined piece into spaces.
    const std::string piece = type == TokenType::UserDefined ? replace_all(text, " ", "▁") : std::string(text);
    model.pieces.push_back({is_padding ? "" : piece, has_scores ? score : -static_cast<float>(model.pieces.size()),
                            static_cast<SentencePieceModel::Role>(type)});
    model.byte_fallback |= type == TokenType::Byte;
    if (type == TokenType::Unknown) model.unknown = piece;
  }
  // A default that is no piece would be added as a token, beyond the embedding.
  for (std::string* named : {&model.unknown, &model.begin, &model.end}) {
    if (std::ranges::count(model.pieces, *named, &SentencePieceModel::Piece::text) == 0) named->clear();
  }
  return build_sentencepiece(model, settings, added_tokens);
}

}  // namespace

Pipeline read_gguf_vocabulary(const std::filesystem::path& file, TokenizerSettings& settings, Json& added_tokens) {
  const gguf::Metadata metadata = gguf::read_metadata(file);
  const std::string_view kind = metadata.text("tokenizer.ggml.model").value_or("");
  if (!gguf::has_vocabulary(metadata)) throw bad_input("it has no {}", gguf::kTokensKey);
  if (kind == "gpt2") return build_gguf_byte_level(metadata, settings, added_tokens);
  if (kind == "llama") return build_gguf_sentencepiece(metadata, settings, added_tokens);
  if (kind == "gemma4") return build_gguf_gemma4(metadata, settings, added_tokens);
  throw bad_input(
      R"(its tokenizer.ggml.model is "{}". Lockstep knows gpt2 (byte-level BPE), llama (SentencePiece) and gemma4)",
      excerpt(kind));
}

}  // namespace lockstep::tokens
