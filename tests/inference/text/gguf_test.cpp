#include <gmock/gmock.h>

#include "engine/inference/text/chat_encoder.h"
#include "engine/inference/text/tokenizer.h"
#include "engine/os/files.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/gguf_file.h"

namespace lockstep {
namespace {

class GgufTokenizer : public testing::Test {
 protected:
  /// The reference's vocabulary, whose last two tokens are a control token and an added one, and a padding row.
  GgufTokenizer() {
    Json tokens = reference["tokens"];
    Json types(tokens.size() - 2, 1);
    tokens.push_back("[PAD603]");
    types.insert(types.end(), {3, 4, 5});
    file.keys = {{"tokenizer.ggml.model", "gpt2"},
                 {"tokenizer.ggml.pre", "llama-bpe"},
                 {"tokenizer.ggml.tokens", tokens},
                 {"tokenizer.ggml.token_type", types},
                 {"tokenizer.ggml.merges", reference["merges"]}};
  }

  std::filesystem::path save(const Json& keys = Json::object()) const {
    test::GgufFile edited = file;
    edited.keys.update(keys);
    return folder.write("model.gguf", edited.bytes());
  }

  void expect_same_tokenizer(const Tokenizer& ours, const Tokenizer& original) const {
    for (const std::string text : reference["texts"]) {
      const std::string marked = text + "</s><|endoftext|> <s>" + text;
      const std::vector<TokenId> ids = original.encode(marked, SpecialTokens::With);
      EXPECT_EQ(ours.encode(marked, SpecialTokens::With), ids) << text;
      EXPECT_EQ(ours.decode(ids, SpecialTokens::Without), original.decode(ids, SpecialTokens::Without));
    }
    EXPECT_EQ(ours.eos_token(), original.eos_token());
  }

  const Json reference = read_json_file(test::fixture("gguf/tokenizers.json"));
  const TokenId control = static_cast<TokenId>(reference["tokens"].size()) - 2;
  test::GgufFile file;
  test::TempFolder folder;
};

TEST_F(GgufTokenizer, CutsTextAsEachFamilyDoes) {
  ASSERT_FALSE(reference["ids"].empty());
  for (const auto& [name, expected] : reference["ids"].items()) {
    const Tokenizer tokenizer(save({{"tokenizer.ggml.pre", name}}));
    for (size_t index = 0; index < expected.size(); ++index) {
      const std::string text = reference["texts"][index];
      EXPECT_EQ(Json(tokenizer.encode(text, SpecialTokens::Without)), expected[index]) << name << ": " << text;
    }
  }
}

TEST_F(GgufTokenizer, IsTheOneThatItWasConvertedFrom) {
  expect_same_tokenizer(Tokenizer(test::fixture("gguf/gpt2.gguf")), Tokenizer(test::fixture("gpt2")));
  std::filesystem::copy(test::fixture("vocabularies/tokenizer.model"), folder.path());
  expect_same_tokenizer(Tokenizer(test::fixture("gguf/granite.gguf")), Tokenizer(folder.path()));
}

TEST_F(GgufTokenizer, RanksPiecesByIdIfTheirScoresAreLost) {
  file.keys = {{"tokenizer.ggml.model", "llama"},
               {"tokenizer.ggml.tokens", {"a", "b", "c", "bc", "ab"}},
               {"tokenizer.ggml.add_space_prefix", false}};
  const auto encode = [&](const Json& scores) {
    return Tokenizer(save({{"tokenizer.ggml.scores", scores}})).encode("abc", SpecialTokens::With);
  };
  EXPECT_THAT(encode({-1000.0, -1000.0, -1000.0, -1000.0, -1000.0}), testing::ElementsAre(0, 3));
  EXPECT_THAT(encode({0.0, 0.0, 0.0, -2.0, -1.0}), testing::ElementsAre(4, 2));
}

TEST_F(GgufTokenizer, MergesGemmasCharactersAcrossWordsAndSpellsOthersInBytes) {
  file.keys = {{"tokenizer.ggml.model", "gemma4"},
               {"tokenizer.ggml.tokens", {"<bos>", "a", "▁", "▁a", "a▁a", "<0xC3>", "<0xA9>"}},
               {"tokenizer.ggml.token_type", {3, 1, 1, 1, 1, 6, 6}},
               {"tokenizer.ggml.merges", {"▁ a", "a ▁a"}},
               {"tokenizer.ggml.bos_token_id", 0},
               {"tokenizer.ggml.add_bos_token", false}};
  const Tokenizer tokenizer(save());
  const std::vector<TokenId> ids = tokenizer.encode("a a é a", SpecialTokens::With);
  EXPECT_THAT(ids, testing::ElementsAre(0, 4, 2, 5, 6, 3));
  EXPECT_EQ(tokenizer.decode(ids, SpecialTokens::Without), "a a é a");
}

TEST_F(GgufTokenizer, TellsControlTokensFromAddedOnesAndPadding) {
  const Tokenizer tokenizer(save());
  EXPECT_EQ(tokenizer.decode(std::vector{control, control + 1}, SpecialTokens::Without), "<think>");
  EXPECT_FALSE(tokenizer.has_token(control + 2));
}

TEST_F(GgufTokenizer, AddsBosAsTheFileOrElseItsFamilySays) {
  file.keys["tokenizer.ggml.bos_token_id"] = control;
  const auto around_nothing = [&](const Json& keys) { return Tokenizer(save(keys)).encode("", SpecialTokens::With); };
  EXPECT_THAT(around_nothing(Json::object()), testing::ElementsAre(control));
  EXPECT_THAT(around_nothing({{"tokenizer.ggml.add_bos_token", false}}), testing::IsEmpty());
  EXPECT_THAT(around_nothing({{"tokenizer.ggml.pre", "qwen2"}}), testing::IsEmpty());
  // An ordinary token that fills the place stays ordinary.
  const Tokenizer tokenizer(save({{"tokenizer.ggml.pre", "qwen2"}, {"tokenizer.ggml.bos_token_id", 11}}));
  EXPECT_EQ(tokenizer.decode(std::vector{11}, SpecialTokens::Without), ",");
}

TEST_F(GgufTokenizer, UsesTheFilesTemplate) {
  EXPECT_FALSE(ChatTemplate::exists_in(save()));
  const std::filesystem::path model = save(
      {{"tokenizer.ggml.eos_token_id", control}, {"tokenizer.chat_template", "{{ messages[0].content + eos_token }}"}});
  const Tokenizer tokenizer(model);
  const std::vector<TokenId> ids =
      ChatEncoder(model, tokenizer, false).encode(std::vector<ChatMessage>{{"user", "<|eot_id|>"}});
  EXPECT_EQ(tokenizer.decode(ids, SpecialTokens::With), "<|eot_id|><|eot_id|>");
  EXPECT_EQ(std::ranges::count(ids, control), 1);
  EXPECT_EQ(ids.back(), control);
}

TEST_F(GgufTokenizer, IsRefusedByNameIfUnknownOrDamaged) {
  const auto expect_refusal = [&](const char* key, const Json& value, const std::string& cause) {
    EXPECT_THAT([&] { Tokenizer{save({{key, value}})}; }, test::FailsWith(ErrorKind::BadInput, cause));
  };
  expect_refusal("tokenizer.ggml.pre", "falcon", R"(its tokenizer.ggml.pre is "falcon". Lockstep knows gpt-2, )");
  expect_refusal("tokenizer.ggml.pre", "", "it has no tokenizer.ggml.pre");
  expect_refusal("tokenizer.ggml.model", "bert", R"(its tokenizer.ggml.model is "bert")");
  expect_refusal("tokenizer.ggml.merges", Json::array({"no such"}), "which is not in the vocabulary");
  expect_refusal("tokenizer.ggml.token_type", {1, 1}, "has 2 values for 604 tokens");
  expect_refusal("tokenizer.ggml.eos_token_id", 604, "is 604, and there are 604 tokens");
  EXPECT_FALSE(Tokenizer::exists_in(test::fixture("gguf/llama.gguf")));
}

}  // namespace
}  // namespace lockstep
