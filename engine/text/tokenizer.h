#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/backend/batch.h"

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

  /// Always valid UTF-8. Ids that the tokenizer does not know give no text.
  std::string decode(std::span<const TokenId> tokens, SpecialTokens special) const;

  /// What one token spells inside a text, special or not. It may be part of a character.
  std::string bytes_of(TokenId token) const;

 private:
  friend class TextStream;
  std::unique_ptr<const tokens::Pipeline> pipeline_;
};

}  // namespace lockstep
