#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/inference/backend/batch.h"
#include "engine/inference/text/marked_text.h"
#include "engine/inference/text/token_set.h"

namespace lockstep {

namespace tokens {
struct Pipeline;
}

enum class SpecialTokens : uint8_t { Without, With };

/// A model's tokenizer. It is immutable, so threads may share it.
class Tokenizer {
 public:
  static bool exists_in(const std::filesystem::path& folder);

  /// A missing, damaged or unsupported tokenizer is bad input, with the file and the cause.
  explicit Tokenizer(const std::filesystem::path& folder);
  ~Tokenizer();

  /// `With` adds what the model puts around a plain prompt, such as BOS. Text that is not UTF-8 is bad input.
  std::vector<TokenId> encode(std::string_view text, SpecialTokens special) const;

  /// Adds nothing around the text. No token of `controls` is made from marked bytes: those are spelt in smaller ones.
  std::vector<TokenId> encode(MarkedView text, const TokenSet& controls) const;

  /// Always valid UTF-8. Ids that the tokenizer does not know give no text.
  std::string decode(std::span<const TokenId> tokens, SpecialTokens special) const;

  /// What one token spells inside a text, special or not. It may be part of a character.
  std::string bytes_of(TokenId token) const;

  /// False for an id that the files do not define, such as a padding row of the model's head.
  bool has_token(TokenId token) const;

  /// The EOS token that the tokenizer's files name, if any.
  std::optional<TokenId> eos_token() const;

  /// The texts of "bos_token" and the like, with the defaults of the tokenizer's class.
  const std::map<std::string, std::string>& named_tokens() const;

  struct AddedToken {
    TokenId id = 0;
    std::string text;
    bool special = false;
  };

  /// The tokens that are cut out of a text as they stand.
  const std::vector<AddedToken>& added_tokens() const;

 private:
  friend class TextStream;
  std::unique_ptr<const tokens::Pipeline> pipeline_;
};

}  // namespace lockstep
