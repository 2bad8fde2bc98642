#include "engine/inference/text/tokenizer.h"

#include <array>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/unicode/utf8.h"
#include "engine/inference/text/text_stream.h"
#include "tests/fuzz/target.h"

namespace lockstep::fuzz {
namespace {

/// An input is these files in order, and then a text, with kSeparator between them. An empty one is left out.
constexpr std::array kFiles = {"tokenizer.json",        "tokenizer.model", "vocab.json",       "merges.txt",
                               "tokenizer_config.json", "config.json",     "added_tokens.json"};
constexpr std::string_view kSeparator = "\n==\n";

/// Returns the text.
std::string_view write_files(const test::TempFolder& folder, std::string_view input) {
  for (const char* file : kFiles) {
    const std::string_view content = input.substr(0, input.find(kSeparator));
    input.remove_prefix(content.size());
    if (!input.empty()) input.remove_prefix(kSeparator.size());
    if (content.empty()) {
      std::filesystem::remove(folder.path() / file);
    } else {
      folder.write(file, content);
    }
  }
  return input;
}

void check_decoding(const Tokenizer& tokenizer, const std::vector<TokenId>& tokens) {
  const std::string text = tokenizer.decode(tokens, SpecialTokens::Without);
  require(!utf8::find_invalid(text), "decoded text is UTF-8");
  TextStream stream(tokenizer, {"b a"}, /*continues_text=*/false);
  std::string streamed;
  for (const TokenId token : tokens) streamed += stream.push(token);
  streamed += stream.finish();
  require(streamed == text.substr(0, text.find("b a")), "a stream adds up to the text before its stop string");
}

const Target kTokenizerTarget("tokenizer", [](std::string_view input) {
  static const test::TempFolder kFolder;
  const std::string_view text = write_files(kFolder, input);
  const Tokenizer tokenizer(kFolder.path());

  std::vector<TokenId> tokens = tokenizer.encode(text, SpecialTokens::With);
  for (const TokenId token : tokens) require(token >= 0, "ids are not negative");
  for (TokenId token = -1; token < 16; ++token) {
    tokens.push_back(token);
    tokenizer.bytes_of(token);
  }
  check_decoding(tokenizer, tokens);
});

}  // namespace
}  // namespace lockstep::fuzz
