#include "engine/inference/text/tokenizer.h"

#include "engine/base/error.h"
#include "engine/base/unicode/utf8.h"
#include "engine/base/units.h"
#include "engine/inference/text/tokenizer/tokenizer_files.h"

namespace lockstep {
namespace {

constexpr int64_t kMaxTextBytes = int64_t{64} << 20;  // Far beyond any context, and offsets still fit 32 bits.

void check_text(std::string_view text) {
  if (std::ssize(text) > kMaxTextBytes) {
    throw bad_input("The text is longer than the limit of {}.", format_bytes(kMaxTextBytes));
  }
  if (const auto offset = utf8::find_invalid(text)) {
    throw bad_input("The text is not UTF-8: byte {} is 0x{:02X}.", *offset, static_cast<unsigned char>(text[*offset]));
  }
}

/// Appends the tokens of the added tokens in `text`, and leaves what lies between them to `encode_plain`.
template <typename Encoder>
void encode_around(const tokens::AddedTokens& added, MarkedView text, const TokenSet& controls,
                   std::vector<TokenId>& ids, const Encoder& encode_plain) {
  for (const tokens::Segment& segment : added.cut(text, controls)) {
    if (segment.token) {
      ids.push_back(*segment.token);
    } else {
      encode_plain(text.part(segment.text), segment.text.data() == text.bytes().data());
    }
  }
}

MarkedText normalize(MarkedView text, bool starts_input, const tokens::Pipeline& stages) {
  using enum tokens::PrependScheme;
  const bool wants_space = stages.dummy_prefix == Always || (stages.dummy_prefix == First && starts_input);
  return tokens::rewrite(wants_space ? tokens::prepend(" ")(text).view() : text, stages.normalizer);
}

}  // namespace

bool Tokenizer::exists_in(const std::filesystem::path& folder) { return tokens::has_tokenizer_files(folder); }

Tokenizer::Tokenizer(const std::filesystem::path& folder)
    : pipeline_(std::make_unique<tokens::Pipeline>(tokens::read_tokenizer_files(folder))) {}

Tokenizer::~Tokenizer() = default;

std::vector<TokenId> Tokenizer::encode(std::string_view text, SpecialTokens special) const {
  std::vector<TokenId> ids = encode(MarkedView(text), TokenSet());
  if (special == SpecialTokens::With) {
    ids.insert(ids.begin(), pipeline_->prefix.begin(), pipeline_->prefix.end());
    ids.insert(ids.end(), pipeline_->suffix.begin(), pipeline_->suffix.end());
  }
  return ids;
}

std::vector<TokenId> Tokenizer::encode(MarkedView text, const TokenSet& controls) const {
  check_text(text.bytes());
  const tokens::Pipeline& stages = *pipeline_;
  const TokenSet none;
  std::vector<TokenId> ids;
  encode_around(stages.raw_tokens, text, controls, ids, [&](MarkedView raw, bool starts_text) {
    const MarkedText normalized = normalize(raw, starts_text, stages);
    encode_around(stages.normalized_tokens, normalized.view(), controls, ids, [&](MarkedView plain, bool starts_raw) {
      // A control token may also be in the model's own vocabulary, where merges would put it together again.
      const TokenSet& avoided = plain.has_marks() ? controls : none;
      for (const std::string& word :
           tokens::split_into_words(plain.bytes(), starts_text && starts_raw, stages.pre_tokenizer)) {
        stages.model->encode(word, avoided, ids);
      }
    });
  });
  return ids;
}

std::string Tokenizer::decode(std::span<const TokenId> tokens, SpecialTokens special) const {
  tokens::Decoder decoder(pipeline_->decoding, special == SpecialTokens::With, /*continues_text=*/false);
  std::string text;
  for (const TokenId token : tokens) text += decoder.push(token);
  return text + decoder.finish();
}

std::string Tokenizer::bytes_of(TokenId token) const {
  const tokens::Decoding& decoding = pipeline_->decoding;
  if (!has_token(token)) return {};
  return tokens::Decoder(decoding, /*keeps_special=*/true, /*continues_text=*/true)
      .bytes_of(decoding.pieces[token].text);
}

bool Tokenizer::has_token(TokenId token) const {
  const auto& pieces = pipeline_->decoding.pieces;
  return token >= 0 && token < std::ssize(pieces) && !pieces[token].text.empty();
}

std::optional<TokenId> Tokenizer::eos_token() const { return pipeline_->eos_token; }

const std::map<std::string, std::string>& Tokenizer::named_tokens() const { return pipeline_->named_tokens; }

const std::vector<Tokenizer::AddedToken>& Tokenizer::added_tokens() const { return pipeline_->added_tokens; }

}  // namespace lockstep
