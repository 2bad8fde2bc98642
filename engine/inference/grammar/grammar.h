#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/inference/backend/token_mask.h"
#include "engine/inference/grammar/answer_grammar.h"
#include "engine/inference/text/tokenizer.h"

/// Constrained decoding, on xgrammar.
namespace lockstep {

/// A compiled grammar, with the tokens that end its answers. Threads may share it.
struct Grammar;

/// Compiles grammars for one tokenizer, and keeps the latest. Threads may share it.
class GrammarCompiler {
 public:
  /// Masks have a bit for each of the first `vocabulary` tokens. Those are indexed when the first grammar comes.
  GrammarCompiler(const Tokenizer& tokenizer, int vocabulary);
  ~GrammarCompiler();

  /// Throws UnsupportedOption, with xgrammar's reason. Only calls with the same `cache_salt` share a compiled grammar.
  std::shared_ptr<const Grammar> compile(const GrammarSource& source, std::span<const TokenId> eos_tokens,
                                         uint64_t cache_salt) const;

 private:
  class Cache;
  std::unique_ptr<Cache> cache_;
};

/// Follows one answer through a grammar. Its time goes into masks(), most of all in a state that no answer had before.
class GrammarMatcher {
 public:
  explicit GrammarMatcher(std::shared_ptr<const Grammar> grammar);
  ~GrammarMatcher();

  /// A token that the grammar rules out is bad input.
  void accept(std::span<const TokenId> tokens);

  /// The next token's mask, and then one after each token of `draft`, as far as the grammar allows those.
  std::vector<TokenMask> masks(std::span<const TokenId> draft);

 private:
  struct State;
  State& state();

  std::shared_ptr<const Grammar> grammar_;
  std::unique_ptr<State> state_;  ///< From its first use, which is on a thread that may take its time.
};

}  // namespace lockstep
