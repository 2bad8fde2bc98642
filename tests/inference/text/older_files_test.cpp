#include <fstream>

#include "engine/inference/text/tokenizer.h"
#include "engine/os/files.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

using namespace std::string_literals;
using test::FailsWith;
using testing::ElementsAre;

std::string vocabulary_file(const std::string& name) { return read_file(test::fixture("vocabularies/" + name)); }

/// A field of a protocol buffer that holds fewer than 128 bytes.
std::string field(int id, const std::string& bytes) {
  return std::string{static_cast<char>(id * 8 + 2), static_cast<char>(bytes.size())} + bytes;
}

enum PieceType : char { Normal = 1, UserDefined = 4, Unused = 5 };

std::string piece(const std::string& text, float score = 0, PieceType type = Normal) {
  const std::string bits(reinterpret_cast<const char*>(&score), sizeof score);
  return field(1, field(1, text) + "\x15" + bits + "\x18" + static_cast<char>(type));
}

/// As in Llama, the run of spaces has a low id and the lowest score.
std::string tiny_model(const std::string& trainer = "\x18\x02", const std::string& normalizer = "\x20\0"s) {
  return piece("<unk>") + piece("<s>") + piece("</s>") + piece("▁▁", -1e9) + piece("▁a", -1) + piece("▁", -2) +
         piece("a", -3) + field(2, trainer) + field(3, normalizer);
}

class OlderFiles : public testing::Test {
 protected:
  std::vector<TokenId> encode(const char* text) const {
    return Tokenizer(folder.path()).encode(text, SpecialTokens::With);
  }

  void expect_refusal(const char* file, const std::string& content, const std::string& message) const {
    std::ofstream(folder.path() / file) << content;
    EXPECT_THAT([&] { encode(""); }, FailsWith(ErrorKind::BadInput, message));
  }

  test::TempFolder folder;
};

// The tokens are those of SentencePiece, with the BOS that Llama was trained with.
TEST_F(OlderFiles, ATokenizerModelAloneMergesByScoreAndAddsBos) {
  folder.write("tokenizer.model", tiny_model());
  EXPECT_TRUE(Tokenizer::exists_in(folder.path()));
  EXPECT_THAT(encode("a  a"), ElementsAre(1, 4, 5, 4));
  folder.write("tokenizer_config.json", R"({"tokenizer_class": "LLaMATokenizer", "bos_token": "", "eos_token": ""})");
  EXPECT_THAT(encode("a</s>"), ElementsAre(1, 4, 2));
}

TEST_F(OlderFiles, ATokenizerModelAloneIsSentencePieceInItsCorners) {
  // From id 7 on. No piece is "c" alone.
  folder.write("tokenizer.model", tiny_model() + piece("b", -9) + piece("ba", -4) + piece("ab", -4) + piece("bc", -5) +
                                      piece("bb", -6, Unused) + piece("bbb", -7) + piece("a!", 0, UserDefined) +
                                      piece("d", 0, Unused));
  EXPECT_THAT(encode(" a"), ElementsAre(1, 5, 4)) << "a space in front does not stand for the prefix";
  EXPECT_THAT(encode("aaba"), ElementsAre(1, 4, 9, 6)) << "of equal scores the leftmost wins, whatever its id";
  EXPECT_THAT(encode("bccc"), ElementsAre(1, 5, 10, 0)) << "an unknown character may be part of a piece";
  EXPECT_THAT(encode("bbb bb"), ElementsAre(1, 5, 12, 5, 7, 7)) << "an unused piece is only a step";
  EXPECT_THAT(encode("d"), ElementsAre(1, 5, 0)) << "an unused character is unknown";
  EXPECT_THAT(encode("a!a"), ElementsAre(1, 5, 13, 6)) << "a user-defined piece does not start a new text";
}

TEST_F(OlderFiles, TokenizerJsonWins) {
  folder.write("tokenizer.model", "damaged");
  folder.write("vocab.json", "damaged");
  folder.write("tokenizer.json", read_file(test::fixture("llama/tokenizer.json")));
  EXPECT_THAT(encode(""), ElementsAre(1));
}

TEST_F(OlderFiles, MergesMayComeFromWindows) {
  folder.write("vocab.json", R"({"a": 0, "b": 1, "#": 2, "ab": 3, "##": 4})");
  folder.write("merges.txt", "\uFEFF#version: 0.2\r\na b\r\n# #\r\n\r\n");
  EXPECT_THAT(encode("ab##"), ElementsAre(3, 4));
}

TEST_F(OlderFiles, NamesWhatIsWrongWithAVocabulary) {
  expect_refusal("vocab.json", vocabulary_file("vocab.json"), "merges.txt: No such file");
  expect_refusal("merges.txt", "", "merges.txt is empty");
  expect_refusal("merges.txt", "\xFF a", "merges.txt is not UTF-8");
  expect_refusal("merges.txt", "version https://git-lfs.github.com/spec/v1", "merges.txt is a Git LFS pointer");
  const std::string merges = vocabulary_file("merges.txt");
  expect_refusal("merges.txt", merges + "a nowhere", "\"nowhere\", which is not in the vocabulary");
  expect_refusal("merges.txt", merges.substr(0, merges.find('\n', merges.size() / 2)), "merges.txt is incomplete");
  folder.write("merges.txt", merges);
  expect_refusal("added_tokens.json", R"({"<x>": "7"})", R"(added_tokens.json, "<x>" must have a token id)");
  expect_refusal("tokenizer_config.json", R"({"added_tokens_decoder": {"x": {}}})", "must map ids to objects");
  folder.write("added_tokens.json", "{}");
  expect_refusal("tokenizer_config.json", R"({"add_bos_token": "yes"})", R"(must be true or false, not "yes")");
  expect_refusal("tokenizer_config.json", R"({"tokenizer_class": "BartTokenizerFast"})", "class BartTokenizer needs");
}

TEST_F(OlderFiles, NamesWhatIsWrongWithATokenizerModel) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"version https://git-lfs.github.com/spec/v1", "tokenizer.model is a Git LFS pointer"},
      {"IQ== 0\nIg== 1\n", "it is a tiktoken file"},
      {tiny_model("\x18\x01"), "Unigram"},
      {tiny_model("\x18\x02\xC0\x01\x01"), "treat_whitespace_as_suffix is not supported"},
      {tiny_model("\x18\x02", field(2, "rules")), "(precompiled_charsmap) is not supported"},
      {tiny_model("\x18\x02", ""), "remove_extra_whitespaces is not supported"},
      {piece("\xFF") + tiny_model(), "is damaged"},
  };
  for (const auto& [content, message] : cases) expect_refusal("tokenizer.model", content, message);
}

TEST_F(OlderFiles, ADamagedTokenizerModelWorksOrIsBadInput) {
  const std::string good = tiny_model();
  for (size_t at = 0; at < good.size(); ++at) {
    expect_refusal("tokenizer.model", good.substr(0, at), "damaged or incomplete");
    for (const char byte : {'\0', '\x12', '\x7F', '\xFF'}) {
      std::ofstream(folder.path() / "tokenizer.model") << std::string(good).replace(at, 1, 1, byte);
      try {
        encode("a  a");
      } catch (const Error& error) {
        ASSERT_EQ(error.kind(), ErrorKind::BadInput) << error.what();
      }
    }
  }
}

}  // namespace
}  // namespace lockstep
