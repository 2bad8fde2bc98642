#pragma once

#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "engine/inference/grammar/grammar.h"
#include "tests/support/files.h"

namespace lockstep::test {

/// An answer's grammar over a small vocabulary that has every byte.
class TestGrammar {
 public:
  explicit TestGrammar(const GenerationOptions& options, const AnswerSyntax& syntax = {})
      : grammar_(compiler().compile(answer_grammar(options, syntax), std::array{kEos}, /*cache_salt=*/0)) {}

  /// Whether the masks allow each token of the text, and then its end.
  bool fits(std::string_view text) const {
    std::vector<TokenId> tokens = tokenizer().encode(text, SpecialTokens::Without);
    const std::vector<TokenMask> masks = GrammarMatcher(grammar_).masks(tokens);
    return masks.size() == tokens.size() + 1 && allows(masks.back(), kEos);
  }

  /// A random answer, or nothing if it has not ended after `most_tokens`. It follows `hints` where it can.
  std::optional<std::string> draw(std::mt19937& random, int most_tokens, const std::vector<std::string>& hints) const {
    GrammarMatcher matcher(grammar_);
    std::string text;
    for (int made = 0; made < most_tokens;) {
      const std::vector<TokenId> hint = tokenizer().encode(hints[random() % hints.size()], SpecialTokens::Without);
      const std::vector<TokenMask> masks = matcher.masks(hint);
      std::vector<TokenId> allowed;
      for (TokenId token = 0; token < kEos; ++token) {
        if (allows(masks.front(), token)) allowed.push_back(token);
      }
      if (allows(masks.front(), kEos) && (allowed.empty() || random() % 8 == 0)) return text;
      const bool follows = masks.size() > hint.size() && random() % 2 == 0;
      const std::vector<TokenId> next =
          follows ? hint : std::vector{allowed.at(random() % std::max<size_t>(allowed.size(), 1))};
      matcher.accept(next);
      for (const TokenId token : next) text += tokenizer().bytes_of(token);
      made += static_cast<int>(next.size());
    }
    return std::nullopt;
  }

 private:
  static constexpr TokenId kEos = 502;

  static const Tokenizer& tokenizer() {
    static const Tokenizer kTokenizer(fixture("gpt2"));
    return kTokenizer;
  }

  static const GrammarCompiler& compiler() {
    static const GrammarCompiler kCompiler(tokenizer(), kEos + 1);
    return kCompiler;
  }

  std::shared_ptr<const Grammar> grammar_;
};

}  // namespace lockstep::test
