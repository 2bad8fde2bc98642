#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "engine/base/json.h"
#include "engine/inference/text/chat_encoder.h"
#include "engine/os/files.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

using testing::ElementsAre;

/// The Llama fixture's tokenizer.json, in which <s> is 1 and </s> is 2, beside other settings.
class TokenizerSettingsFiles : public testing::Test {
 protected:
  TokenizerSettingsFiles() { folder.write("tokenizer.json", description.dump()); }

  Tokenizer with_settings(const std::string& settings) const {
    folder.write("tokenizer_config.json", "{" + settings + "}");
    return Tokenizer(folder.path());
  }

  std::vector<TokenId> around_prompt(const std::string& settings) const {
    return with_settings(settings).encode("", SpecialTokens::With);
  }

  const std::string llama = R"("tokenizer_class": "LlamaTokenizerFast", )";
  const std::vector<std::string> unset_spellings = {"null", R"("")", "[]", "{}"};
  test::TempFolder folder;
  Json description = read_json_file(test::fixture("llama/tokenizer.json"));
};

// transformers 4 does this, and 5 follows the post-processor.
TEST_F(TokenizerSettingsFiles, TheFlagsOfLlamasClassOverruleThePostProcessor) {
  EXPECT_THAT(around_prompt(llama + R"("add_bos_token": true)"), ElementsAre(1));
  EXPECT_THAT(around_prompt(llama + R"("add_bos_token": false)"), ElementsAre());
  EXPECT_THAT(around_prompt(llama + R"("add_eos_token": true)"), ElementsAre(1, 2));

  description["post_processor"] = nullptr;
  folder.write("tokenizer.json", description.dump());
  EXPECT_THAT(around_prompt(llama + R"("add_bos_token": true, "bos_token": "<|user|>")"), ElementsAre(497));
  EXPECT_THAT(around_prompt(llama + R"("add_bos_token": true, "bos_token": null)"), ElementsAre(1));
  folder.write("config.json", R"({"model_type": "mistral"})");
  EXPECT_THAT(around_prompt(R"("add_bos_token": true)"), ElementsAre(1));
}

TEST_F(TokenizerSettingsFiles, AnotherClassFollowsThePostProcessor) {
  EXPECT_THAT(around_prompt(R"("tokenizer_class": "PreTrainedTokenizerFast", "add_bos_token": false)"), ElementsAre(1));
}

TEST_F(TokenizerSettingsFiles, Gpt2sClassMayAddASpace) {
  folder.write("tokenizer.json", read_file(test::fixture("gpt2/tokenizer.json")));
  EXPECT_EQ(with_settings(R"("tokenizer_class": "GPT2Tokenizer", "add_prefix_space": true)")
                .encode("the", SpecialTokens::With),
            Tokenizer(test::fixture("gpt2")).encode(" the", SpecialTokens::With));
}

TEST_F(TokenizerSettingsFiles, AnUnsetValueHidesAndResetsNothing) {
  folder.write("config.json", R"({"tokenizer_class": "LlamaTokenizer"})");
  folder.write("added_tokens.json", R"({"<new>": 499})");
  for (const std::string& unset : unset_spellings) {
    SCOPED_TRACE(unset);
    EXPECT_THAT(around_prompt(R"("add_bos_token": )" + unset), ElementsAre(1));
    EXPECT_THAT(around_prompt(R"("add_bos_token": false, "tokenizer_class": )" + unset), ElementsAre());

    folder.write("special_tokens_map.json", R"({"eos_token": "<|user|>"})");
    const Tokenizer older = with_settings(R"("eos_token": )" + unset + R"(, "added_tokens_decoder": )" + unset);
    EXPECT_EQ(older.eos_token(), 497);
    EXPECT_THAT(older.encode("<new>", SpecialTokens::Without), ElementsAre(499));

    folder.write("special_tokens_map.json",
                 R"({"eos_token": )" + unset + R"(, "extra_special_tokens": )" + unset + "}");
    const Tokenizer newer = with_settings(R"("eos_token": "<|system|>", "extra_special_tokens": ["<new>"])");
    EXPECT_EQ(newer.eos_token(), 496);
    EXPECT_EQ(newer.decode(std::vector<TokenId>{499}, SpecialTokens::Without), "");
  }
}

TEST_F(TokenizerSettingsFiles, ATemplateSeesTheTokensThatTheClassNames) {
  folder.write("chat_template.jinja", "{{ bos_token }}{{ eos_token }}");
  const auto encode = [&](const std::string& settings) {
    return ChatEncoder(folder.path(), with_settings(settings), false).encode(std::vector<ChatMessage>{{"user", "a"}});
  };
  EXPECT_THAT(encode(llama + R"("bos_token": "")"), ElementsAre(1, 2));
  EXPECT_THAT(encode(llama + R"("bos_token": null)"), ElementsAre(2));
}

TEST_F(TokenizerSettingsFiles, KnowsWhichIdsHaveAToken) {
  const Tokenizer tokenizer = with_settings(R"("added_tokens_decoder": {"501": {"content": "<late>"}})");
  for (const TokenId id : {0, 498, 501}) EXPECT_TRUE(tokenizer.has_token(id)) << id;
  for (const TokenId id : {-1, 499, 502}) EXPECT_FALSE(tokenizer.has_token(id)) << id;
  EXPECT_EQ(tokenizer.eos_token(), std::nullopt);
}

}  // namespace
}  // namespace lockstep
