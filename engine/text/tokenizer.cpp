#include "engine/text/tokenizer.h"

#include "engine/base/error.h"
#include "engine/base/units.h"
#include "engine/text/tokens/tokenizer_files.h"
#include "engine/text/utf8.h"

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
void encode_around(const tokens::AddedTokens& added, std::string_view text, std::vector<TokenId>& ids,
                   const Encoder& encode_plain) {
  for (const tokens::Segment& segment : added.cut(text)) {
    if (segment.token) {
      ids.push_back(*segment.token);
    } else {
      encode_plain(segment.text, segment.text.data() == text.data());
    }
  }
}

}  // namespace

bool Tokenizer::exists_in(const std::filesystem::path& folder) { return tokens::has_tokenizer_files(folder); }

Tokenizer::Tokenizer(const std::filesystem::path& folder)
    : pipeline_(std::make_unique<tokens::Pipeline>(tokens::read_tokenizer_files(folder))) {}

Tokenizer::~Tokenizer() = default;

std::vector<TokenId> Tokenizer::encode(std::string_view text, SpecialTokens special) const {
  check_text(text);
  const tokens::Pipeline& stages = *pipeline_;
  std::vector<TokenId> ids;
  if (special == SpecialTokens::With) ids = stages.prefix;
  encode_around(stages.raw_tokens, text, ids, [&](std::string_view raw, bool starts_text) {
    const std::string normalized = tokens::rewrite(raw, stages.normalizer);
    encode_around(stages.normalized_tokens, normalized, ids, [&](std::string_view plain, bool starts_raw) {
      for (const std::string& word : tokens::split_into_words(plain, starts_text && starts_raw, stages.pre_tokenizer)) {
        stages.model.encode(word, ids);
      }
    });
  });
  if (special == SpecialTokens::With) ids.insert(ids.end(), stages.suffix.begin(), stages.suffix.end());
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
  if (token < 0 || token >= std::ssize(decoding.pieces)) return {};
  return tokens::Decoder(decoding, /*keeps_special=*/true, /*continues_text=*/true)
      .bytes_of(decoding.pieces[token].text);
}

}  // namespace lockstep
