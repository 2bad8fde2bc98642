#include <array>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "engine/base/hash.h"
#include "engine/base/json.h"
#include "engine/inference/grammar/grammar.h"
#include "tests/fuzz/target.h"

namespace lockstep::fuzz {
namespace {

/// Our parser is stricter than JSON about half of a surrogate pair, and about a number beyond a double.
bool is_json(const std::string& text) {
  try {
    return !Json::parse(text).is_discarded();
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    return reason.find("surrogate") != std::string::npos || reason.find("overflow") != std::string::npos;
  }
}

/// The input is a JSON schema. An answer that is drawn from its grammar, and that ends, must be JSON.
const Target kSchemaTarget("schema", [](std::string_view input) {
  constexpr TokenId kEos = 502;
  constexpr int kMostTokens = 40;
  static const Tokenizer kTokenizer(test::fixture("gpt2"));
  static const GrammarCompiler kCompiler(kTokenizer, kEos + 1);
  const GenerationOptions options{.format = {OutputFormat::Kind::JsonSchema, std::string(input)}};
  GrammarMatcher matcher(kCompiler.compile(answer_grammar(options, {}), std::array{kEos}, /*cache_salt=*/0));
  std::string text;
  for (int made = 0; made < kMostTokens; ++made) {
    const TokenMask mask = matcher.masks({}).front();
    if (allows(mask, kEos)) return require(is_json(text), "an answer is JSON");
    auto token = static_cast<TokenId>(hash_combine(input.size(), made) % kEos);
    for (int tried = 0; tried < kEos && !allows(mask, token); ++tried) token = (token + 1) % kEos;
    matcher.accept(std::array{token});
    text += kTokenizer.bytes_of(token);
  }
});

}  // namespace
}  // namespace lockstep::fuzz
