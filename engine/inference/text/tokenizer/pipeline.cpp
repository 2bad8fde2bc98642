#include "engine/inference/text/tokenizer/pipeline.h"

#include <algorithm>
#include <climits>
#include <map>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/base/units.h"
#include "engine/inference/text/tokenizer/bpe.h"
#include "engine/inference/text/tokenizer_settings.h"

namespace lockstep::tokens {
namespace {

constexpr size_t kMaxPieceBytes = 4096;
constexpr int64_t kMaxAddedBytes = int64_t{4} << 20;  // Of all added tokens. Each byte is a node of a trie.
constexpr size_t kMaxTokensAroundPrompt = 256;
constexpr size_t kMaxSteps = 64;                         // Of a stage.
constexpr int64_t kMaxPatternBytes = int64_t{32} << 10;  // Of a stage. Compiled, they can be a thousand times as long.

Error unsupported(std::string_view part, std::string_view name) {
  return bad_input("its {} {} is not supported", part, excerpt(name));
}

template <typename T>
T member_or(const Json& object, const char* key, const T& fallback) {
  const Json& member = optional_member(object, key);
  return member.is_null() ? fallback : member.get<T>();
}

const std::string& text_of(const Json& value) { return value.get_ref<const std::string&>(); }

template <typename T>
T choose(std::string_view part, const std::string& name, const std::map<std::string_view, T>& choices) {
  const auto found = choices.find(name);
  if (found == choices.end()) throw unsupported(part, name);
  return found->second;
}

/// The steps of a stage, with sequences laid flat.
std::vector<const Json*> flatten(const Json& stage, const char* list_key) {
  if (stage.is_null()) return {};
  if (stage.at("type") != "Sequence") return {&stage};
  std::vector<const Json*> steps;
  for (const Json& part : stage.at(list_key)) {
    for (const Json* step : flatten(part, list_key)) steps.push_back(step);
  }
  return steps;
}

std::vector<const Json*> steps_of(const Json& stage, const char* list_key) {
  std::vector<const Json*> steps = flatten(stage, list_key);
  if (steps.size() > kMaxSteps) throw bad_input("it has more than {} {}", kMaxSteps, list_key);
  int64_t pattern_bytes = 0;
  for (const Json* step : steps) {
    pattern_bytes += std::ssize(string_member(optional_member(*step, "pattern"), "Regex").value_or(""));
  }
  if (pattern_bytes > kMaxPatternBytes) {
    throw bad_input("the patterns of its {} are longer than {}", list_key, format_bytes(kMaxPatternBytes));
  }
  return steps;
}

TokenId read_id(const Json& id) {
  if (!id.is_number_unsigned() || id.get<uint64_t>() >= kMaxTokens) {
    throw bad_input("{} is not a token id from 0 to {}", dump_json(id), kMaxTokens - 1);
  }
  return id.get<TokenId>();
}

std::string checked_piece(std::string piece) {
  if (piece.size() > kMaxPieceBytes) throw bad_input("it has a token longer than {} bytes", kMaxPieceBytes);
  return piece;
}

Pattern read_pattern(const Json& step) {
  const Json& pattern = step.at("pattern");
  return pattern.contains("Regex") ? Pattern::regex(text_of(pattern.at("Regex")))
                                   : Pattern::literal(text_of(pattern.at("String")));
}

Rewrite read_replace(const Json& step) { return replace(read_pattern(step), text_of(step.at("content"))); }

PrependScheme read_prepend_scheme(const Json& step) {
  if (!member_or(step, "add_prefix_space", true)) return PrependScheme::Never;
  using enum PrependScheme;
  return choose<PrependScheme>("prepend_scheme", member_or<std::string>(step, "prepend_scheme", "always"),
                               {{"never", Never}, {"first", First}, {"always", Always}});
}

Rewrite read_normalizer(const Json& step) {
  const std::string& type = text_of(step.at("type"));
  if (type == "Prepend") return prepend(checked_piece(text_of(step.at("prepend"))));
  if (type == "Replace") return read_replace(step);
  using enum UnicodeForm;
  return to_unicode_form(
      choose<UnicodeForm>("normalizer", type, {{"NFC", Nfc}, {"NFD", Nfd}, {"NFKC", Nfkc}, {"NFKD", Nfkd}}));
}

Splitter read_pre_tokenizer(const Json& step) {
  using enum Delimiter;
  const std::string& type = text_of(step.at("type"));
  if (type == "ByteLevel") {
    return byte_level(member_or(step, "add_prefix_space", true), member_or(step, "use_regex", true));
  }
  if (type == "Metaspace") {
    return metaspace(checked_piece(text_of(step.at("replacement"))), read_prepend_scheme(step),
                     member_or(step, "split", true));
  }
  if (type == "Digits") {
    return split_at(Pattern::regex(R"(\p{N})"), member_or(step, "individual_digits", false) ? Isolated : Contiguous);
  }
  if (type != "Split") throw unsupported("pre-tokenizer", type);
  const auto delimiter = choose<Delimiter>("Split behavior", text_of(step.at("behavior")),
                                           {{"Removed", Removed},
                                            {"Isolated", Isolated},
                                            {"MergedWithPrevious", MergedWithPrevious},
                                            {"MergedWithNext", MergedWithNext},
                                            {"Contiguous", Contiguous}});
  return split_at(read_pattern(step), delimiter, member_or(step, "invert", false));
}

void set_piece(Decoding& decoding, TokenId id, const std::string& text, bool special) {
  if (std::cmp_greater_equal(id, decoding.pieces.size())) decoding.pieces.resize(id + 1);
  decoding.pieces[id] = {checked_piece(text), special};
}

void read_merge(const Json& merge, Bpe& bpe) {
  if (merge.is_array() && merge.size() == 2) {
    bpe.add_merge(text_of(merge[0]), text_of(merge[1]));
    return;
  }
  const std::string_view both = text_of(merge);
  if (both.starts_with("#version")) return;  // The heading of merges.txt.
  const size_t space = both.find(' ');
  if (space == std::string_view::npos) throw bad_input(R"(the merge "{}" does not have two parts)", excerpt(both));
  bpe.add_merge(both.substr(0, space), both.substr(space + 1));
}

void read_model(const Json& model, Pipeline& pipeline) {
  const auto type = member_or<std::string>(model, "type", model.contains("merges") ? "BPE" : "without merges");
  if (type != "BPE") throw unsupported("model", type);
  for (const char* option : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!member_or<std::string>(model, option, "").empty()) throw unsupported("BPE option", option);
  }
  if (member_or(model, "dropout", 0.0) != 0) throw unsupported("BPE option", "dropout");

  const auto& vocabulary = model.at("vocab").get_ref<const Json::object_t&>();
  if (model.at("merges").size() > kMaxMerges) throw bad_input("it has more than {} merges", kMaxMerges);
  Bpe bpe(vocabulary.size(), model.at("merges").size());
  for (const auto& [piece, id] : vocabulary) {
    bpe.add_piece(piece, read_id(id));
    set_piece(pipeline.decoding, read_id(id), piece, false);
  }
  for (const Json& merge : model.at("merges")) read_merge(merge, bpe);
  bpe.options = {.unknown = bpe.find(member_or<std::string>(model, "unk_token", "")),
                 .fuse_unknown = member_or(model, "fuse_unk", false),
                 .byte_fallback = member_or(model, "byte_fallback", false),
                 .ignore_merges = member_or(model, "ignore_merges", false)};
  pipeline.model = std::make_unique<Bpe>(std::move(bpe));
}

/// Returns the length of its text.
int64_t read_added_token(const Json& entry, size_t normalizer_prefix_bytes, Pipeline& pipeline) {
  const std::string content = checked_piece(text_of(entry.at("content")));
  const bool special = member_or(entry, "special", false);
  const bool normalized = member_or(entry, "normalized", !special);
  const AddedToken token{read_id(entry.at("id")), member_or(entry, "lstrip", false), member_or(entry, "rstrip", false),
                         member_or(entry, "single_word", false), normalized ? normalizer_prefix_bytes : 0};
  const std::string text = normalized ? rewrite(content, pipeline.normalizer) : content;
  set_piece(pipeline.decoding, token.id, text, special);
  (normalized ? pipeline.normalized_tokens : pipeline.raw_tokens).add(text, token);
  pipeline.added_tokens.push_back({token.id, content, special});
  return std::ssize(text);
}

void read_post_processor(const Json& step, Pipeline& pipeline) {
  const std::string& type = text_of(step.at("type"));
  if (type == "ByteLevel") return;  // It only trims offsets.
  if (type != "TemplateProcessing") throw unsupported("post-processor", type);
  std::vector<TokenId> before;
  int prompts = 0;
  for (const Json& part : step.at("single")) {
    if (part.contains("Sequence")) {
      ++prompts;
      continue;
    }
    for (const Json& id : step.at("special_tokens").at(text_of(part.at("SpecialToken").at("id"))).at("ids")) {
      (prompts == 0 ? before : pipeline.suffix).push_back(read_id(id));
      if (before.size() + pipeline.prefix.size() + pipeline.suffix.size() > kMaxTokensAroundPrompt) {
        throw bad_input("its post-processor adds more than {} tokens", kMaxTokensAroundPrompt);
      }
    }
  }
  if (prompts != 1) throw bad_input("its post-processor holds the prompt {} times", prompts);
  pipeline.prefix.insert(pipeline.prefix.begin(), before.begin(), before.end());
}

/// Text must stream, so the steps have to keep to this order.
enum class DecoderStage : uint8_t { Pieces, Bytes, Joined };

DecoderStage read_decoder(const Json& step, DecoderStage stage, Decoding& decoding) {
  using enum DecoderStage;
  const std::string& type = text_of(step.at("type"));
  if (type == "Fuse") return Joined;
  if (type == "Strip" && stage == Joined && decoding.stripped_count == 0 && member_or(step, "stop", 0.0) == 0) {
    decoding.stripped = text_of(step.at("content"));
    decoding.stripped_count = static_cast<int>(std::clamp(member_or(step, "start", 0.0), 0.0, double{INT_MAX}));
    return Joined;
  }
  if (stage != Pieces || type == "Strip") throw unsupported("decoder", type + ", as it is used there,");
  if (type == "Replace") {
    decoding.rewrites.push_back(read_replace(step));
    return Pieces;
  }
  if (type == "Metaspace") {
    const std::string& marker = text_of(step.at("replacement"));
    if (read_prepend_scheme(step) != PrependScheme::Never) decoding.dropped_from_first_piece = marker;
    decoding.rewrites.push_back(replace(Pattern::literal(marker), " "));
    return Pieces;
  }
  decoding.spelling = choose<ByteSpelling>(
      "decoder", type, {{"ByteLevel", ByteSpelling::ByteLevel}, {"ByteFallback", ByteSpelling::ByteTokens}});
  return decoding.spelling == ByteSpelling::ByteLevel ? Joined : Bytes;
}

}  // namespace

Pipeline build_pipeline(const Json& file) {
  Pipeline pipeline;
  read_model(file.at("model"), pipeline);
  for (const Json* step : steps_of(optional_member(file, "normalizer"), "normalizers")) {
    pipeline.normalizer.push_back(read_normalizer(*step));
  }
  for (const Json* step : steps_of(optional_member(file, "pre_tokenizer"), "pretokenizers")) {
    pipeline.pre_tokenizer.push_back(read_pre_tokenizer(*step));
  }
  for (const Json* step : steps_of(optional_member(file, "post_processor"), "processors")) {
    read_post_processor(*step, pipeline);
  }
  const Json& decoder = optional_member(file, "decoder");
  if (decoder.is_null()) pipeline.decoding.separator = " ";
  DecoderStage stage = DecoderStage::Pieces;
  for (const Json* step : steps_of(decoder, "decoders")) stage = read_decoder(*step, stage, pipeline.decoding);
  return pipeline;
}

void add_tokens(const Json& entries, Pipeline& pipeline) {
  const std::string letter = rewrite("a", pipeline.normalizer);
  const size_t prefix_bytes = letter.ends_with('a') ? letter.size() - 1 : 0;
  int64_t bytes = 0;
  for (const Json& entry : entries) {
    bytes += read_added_token(entry, prefix_bytes, pipeline);
    if (bytes > kMaxAddedBytes) throw bad_input("its added tokens are longer than {}", format_bytes(kMaxAddedBytes));
  }
}

}  // namespace lockstep::tokens
