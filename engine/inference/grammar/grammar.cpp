#include "engine/inference/grammar/grammar.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <optional>
#include <utility>

#include <xgrammar/xgrammar.h>

#include "engine/api/request_memory.h"
#include "engine/base/excerpt.h"
#include "engine/base/range.h"
#include "engine/inference/grammar/utf8_masks.h"
#include "engine/inference/grammar/xgrammar_call.h"

namespace lockstep {

struct Grammar {
  xgrammar::CompiledGrammar compiled;
  std::string begun;
  std::vector<TokenId> eos_tokens;
  TokenMask ordinary;  ///< All but the EOS tokens, and the special ones that are no delimiters.
  std::shared_ptr<const Utf8Masks> utf8;
};

namespace {

constexpr size_t kMaxReasonBytes = 300;
constexpr std::chrono::seconds kMostTime(5);  // To compile, or for one token.

xgrammar::Grammar parse_structure(const std::string& structure) {
  auto parsed = xgrammar::Grammar::FromStructuralTag(structure);
  if (const auto* error = std::get_if<xgrammar::StructuralTagError>(&parsed)) {
    std::visit([](const auto& cause) { throw bad_input("{}", cause.what()); }, *error);
  }
  return std::get<xgrammar::Grammar>(std::move(parsed));
}

xgrammar::GrammarMatcher start_matcher(const Grammar& grammar) {
  const XGrammarCall call(kMostTime);
  xgrammar::GrammarMatcher matcher(grammar.compiled, std::vector(grammar.eos_tokens));
  if (!grammar.begun.empty() && !matcher.AcceptString(grammar.begun))
    throw bad_input("the begun answer does not fit it.");
  return matcher;
}

void accept_token(xgrammar::GrammarMatcher& matcher, TokenId token) {
  const XGrammarCall call(kMostTime);
  if (!matcher.AcceptToken(token)) throw bad_input("The answer's token {} does not fit the output format.", token);
}

void fill_mask(xgrammar::GrammarMatcher& matcher, TokenMask& mask) {
  const XGrammarCall call(kMostTime);
  int64_t words = std::ssize(mask);
  DLTensor tensor{
      .data = mask.data(), .device = {kDLCPU, 0}, .ndim = 1, .dtype = xgrammar::GetBitmaskDLType(), .shape = &words};
  matcher.FillNextTokenBitmask(&tensor);
}

}  // namespace

class GrammarCompiler::Cache {
 public:
  Cache(const Tokenizer& tokenizer, int vocabulary) : tokenizer_(tokenizer), vocabulary_(vocabulary) {}

  xgrammar::CompiledGrammar compile(const std::string& structure, uint64_t salt) {
    const std::lock_guard lock(mutex_);
    const auto is_wanted = [&](const Entry& entry) { return entry.salt == salt && entry.structure == structure; };
    if (const auto found = std::ranges::find_if(entries_, is_wanted); found != entries_.end()) {
      entries_.splice(entries_.begin(), entries_, found);
      return found->compiled;
    }
    xgrammar::GrammarCompiler& library = compiler();
    const XGrammarCall call(kMostTime);
    xgrammar::CompiledGrammar compiled = library.CompileGrammar(parse_structure(structure));
    if (!call.warning().empty()) throw bad_input("a part of it cannot be enforced. {}", call.warning());
    entries_.push_front({salt, structure, compiled});
    forget_oldest();
    return compiled;
  }

  TokenMask ordinary_tokens(std::string_view delimiters, std::span<const TokenId> eos_tokens) const {
    TokenMask mask(ceil_div(vocabulary_, kMaskWordTokens), ~0U);
    for (const auto& [token, text, special] : tokenizer_.added_tokens()) {
      if (special && delimiters.find(text) == std::string::npos) set_allowed(mask, token, false);
    }
    for (const TokenId token : eos_tokens) set_allowed(mask, token, false);
    return mask;
  }

  int vocabulary() const { return vocabulary_; }

  /// After compile().
  const std::shared_ptr<const Utf8Masks>& utf8() const { return utf8_; }

 private:
  struct Entry {
    uint64_t salt;
    std::string structure;
    xgrammar::CompiledGrammar compiled;
  };

  xgrammar::GrammarCompiler& compiler() {
    if (compiler_) return *compiler_;
    std::vector<std::string> spellings(vocabulary_);
    for (TokenId token = 0; token < vocabulary_; ++token) spellings[token] = tokenizer_.bytes_of(token);
    utf8_ = std::make_shared<const Utf8Masks>(spellings);
    const xgrammar::TokenizerInfo tokens(spellings, xgrammar::VocabType::RAW, vocabulary_, std::vector<int32_t>());
    // Masks are made when first needed, since an answer reaches few of a large schema's states. In that mode,
    // the library's cache gets a third of its limit.
    return compiler_.emplace(tokens, /*max_threads=*/1, /*cache_enabled=*/true, 3 * kGrammarCacheBytes,
                             /*enable_dynamic_compilation=*/true);
  }

  void forget_oldest() {
    int64_t bytes = 0;
    entries_.remove_if([&](const Entry& entry) {
      bytes += static_cast<int64_t>(entry.structure.size() + entry.compiled.MemorySizeBytes());
      return bytes > kGrammarCacheBytes;
    });
  }

  const Tokenizer& tokenizer_;
  const int vocabulary_;
  std::mutex mutex_;
  std::optional<xgrammar::GrammarCompiler> compiler_;
  std::shared_ptr<const Utf8Masks> utf8_;
  std::list<Entry> entries_;  ///< The latest first.
};

GrammarCompiler::GrammarCompiler(const Tokenizer& tokenizer, int vocabulary)
    : cache_(std::make_unique<Cache>(tokenizer, vocabulary)) {}

GrammarCompiler::~GrammarCompiler() = default;

std::shared_ptr<const Grammar> GrammarCompiler::compile(const GrammarSource& source,
                                                        std::span<const TokenId> eos_tokens, uint64_t cache_salt) const
    try {
  Grammar grammar{cache_->compile(source.structure, cache_salt),
                  source.begun,
                  {},
                  cache_->ordinary_tokens(source.delimiters, eos_tokens),
                  cache_->utf8()};
  std::ranges::copy_if(eos_tokens, std::back_inserter(grammar.eos_tokens),
                       [this](TokenId token) { return token < cache_->vocabulary(); });
  start_matcher(grammar);
  return std::make_shared<const Grammar>(std::move(grammar));
} catch (const std::exception& error) {
  throw UnsupportedOption(source.option, excerpt(error.what(), kMaxReasonBytes));
}

struct GrammarMatcher::State {
  xgrammar::GrammarMatcher matcher;
  Utf8Masks::State utf8 = Utf8Masks::kComplete;
};

GrammarMatcher::GrammarMatcher(std::shared_ptr<const Grammar> grammar) : grammar_(std::move(grammar)) {}

GrammarMatcher::~GrammarMatcher() = default;

GrammarMatcher::State& GrammarMatcher::state() {
  if (!state_) state_ = std::make_unique<State>(State{start_matcher(*grammar_)});
  return *state_;
}

void GrammarMatcher::accept(std::span<const TokenId> tokens) {
  auto& [matcher, utf8] = state();
  for (const TokenId token : tokens) {
    accept_token(matcher, token);
    utf8 = grammar_->utf8->after(utf8, token);
  }
}

std::vector<TokenMask> GrammarMatcher::masks(std::span<const TokenId> draft) {
  xgrammar::GrammarMatcher& matcher = state().matcher;
  Utf8Masks::State utf8 = state().utf8;
  const TokenMask& ordinary = grammar_->ordinary;
  std::vector<TokenMask> masks;
  for (size_t guessed = 0;; ++guessed) {
    TokenMask& mask = masks.emplace_back(ordinary.size());
    fill_mask(matcher, mask);
    std::ranges::transform(mask, ordinary, mask.begin(), std::bit_and());
    std::ranges::transform(mask, grammar_->utf8->allowed(utf8), mask.begin(), std::bit_and());
    const bool goes_on = guessed < draft.size() && allows(mask, draft[guessed]);
    const bool may_end = matcher.IsCompleted() && utf8 == Utf8Masks::kComplete;
    for (const TokenId token : grammar_->eos_tokens) set_allowed(mask, token, may_end);
    if (!goes_on) break;
    accept_token(matcher, draft[guessed]);
    utf8 = grammar_->utf8->after(utf8, draft[guessed]);
  }
  if (masks.size() > 1) matcher.Rollback(static_cast<int>(masks.size()) - 1);
  return masks;
}

}  // namespace lockstep
