#include "engine/inference/text/tokenizer.h"

#include <random>
#include <tuple>

#include <dlfcn.h>
#include <nlohmann/json.hpp>

#include "engine/base/json.h"
#include "engine/base/unicode/utf8.h"
#include "engine/inference/text/stop_strings.h"
#include "engine/inference/text/text_stream.h"
#include "engine/os/files.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

using test::FailsWith;
using testing::ElementsAre;
using Tokens = std::vector<TokenId>;
using enum SpecialTokens;

constexpr TokenId kBos = 1;

/// In the Llama fixture.
TokenId byte_token(unsigned char byte) { return 3 + byte; }

std::unique_ptr<Tokenizer> load(const Json& file) {
  const test::TempFolder folder;
  folder.write("tokenizer.json", file.dump());
  return std::make_unique<Tokenizer>(folder.path());
}

Json variant_file(const Json& goldens, const Json& variant) {
  Json file = goldens.at("bases").at(variant.at("base").get<std::string>());
  for (const auto& [stage, change] : variant.at("changes").items()) {
    if (stage == "model") {
      file[stage].update(change);
    } else {
      file[stage] = change;
    }
  }
  return file;
}

Json read_goldens() {
  return read_json_file(
      environment_variable("LOCKSTEP_TOKENIZER_GOLDENS").value_or(test::fixture("reference/tokenizers.json")));
}

/// Each case holds the tokens of a text, and what they decode to if that is not the text.
void expect_agreement(const Tokenizer& tokenizer, const Json& texts, const Json& recorded, SpecialTokens decoding) {
  std::vector<std::string> differing;
  for (size_t i = 0; i < texts.size(); ++i) {
    const std::string text = texts[i];
    const Json& expected = recorded.at("cases").at(i);
    const Tokens tokens = expected.at(0);
    const std::string decoded = expected.size() > 1 ? expected.at(1).get<std::string>() : text;
    if (tokenizer.encode(text, With) != tokens) differing.push_back("encoding " + text);
    if (tokenizer.decode(tokens, decoding) != decoded) differing.push_back("decoding " + text);
  }
  EXPECT_EQ(differing.size(), 0) << recorded.at("name") << " differs, last in " << differing.back();
}

TEST(TokenizerGoldens, EveryPipelineAgreesWithTheTokenizersLibrary) {
  const Json goldens = read_goldens();
  ASSERT_GE(goldens.at("variants").size(), 14);
  for (const Json& variant : goldens.at("variants")) {
    expect_agreement(*load(variant_file(goldens, variant)), goldens.at("texts"), variant, With);
  }
}

TEST(TokenizerGoldens, EveryFolderAgreesWithTransformersOrSentencePiece) {
  const Json goldens = read_goldens();
  ASSERT_GE(goldens.at("folders").size(), 12);
  for (const Json& recorded : goldens.at("folders")) {
    SCOPED_TRACE(recorded.at("links").dump());
    const test::TempFolder folder;
    for (const auto& [file, content] : recorded.at("files").items()) folder.write(file, content.dump());
    for (const auto& [file, target] : recorded.at("links").items()) {
      std::filesystem::copy_file(test::fixture(target.get<std::string>()), folder.path() / file);
    }
    expect_agreement(Tokenizer(folder.path()), goldens.at("texts"), recorded, Without);
  }
}

// These would run for hours if any stage took quadratic time.
TEST(Tokenizer, HandlesLongRunsWithoutABreak) {
  const Json goldens = read_goldens();
  for (const Json& variant : goldens.at("variants")) {
    if (variant.at("name") != "qwen" && variant.at("name") != "llama2") continue;
    const auto tokenizer = load(variant_file(goldens, variant));
    for (const std::string_view unit : {"a", " ", "7", "<s", "\u0307\u0323"}) {
      std::string text = "<";
      while (text.size() < 400'000) text += unit;
      EXPECT_EQ(tokenizer->decode(tokenizer->encode(text, Without), With).size(), text.size()) << unit;
    }
  }
}

TEST(Tokenizer, GivesTheFixturesPromptTokens) {
  for (const char* model : {"gpt2", "llama"}) {
    const Tokenizer tokenizer(test::fixture(model));
    const Json reference = read_json_file(test::fixture(model) / "reference.json");
    for (const Json& sample : reference.at("cases")) {
      const std::string prompt = sample.at("prompt");
      const Tokens tokens = sample.at("prompt_tokens");
      EXPECT_EQ(tokenizer.encode(prompt, With), tokens);
      EXPECT_EQ(tokenizer.decode(tokens, Without), prompt);
    }
  }
}

TEST(Tokenizer, ReadsMergesAsPairsOrAsStringsInAnOldStyleFile) {
  Json file = read_json_file(test::fixture("gpt2/tokenizer.json"));
  Json strings = Json::array({"#version: 0.2"});
  for (const Json& pair : file["model"]["merges"]) {
    strings.push_back(pair.at(0).get<std::string>() + " " + pair.at(1).get<std::string>());
  }
  file["model"] = {{"vocab", file["model"]["vocab"]}, {"merges", strings}, {"continuing_subword_prefix", ""}};
  file["pre_tokenizer"].erase("use_regex");
  const Json sample = read_json_file(test::fixture("gpt2/reference.json")).at("cases").back();
  EXPECT_EQ(load(file)->encode(sample.at("prompt").get<std::string>(), With), sample.at("prompt_tokens").get<Tokens>());
}

TEST(Tokenizer, AddsBosOnlyWhenAsked) {
  const Tokenizer tokenizer(test::fixture("llama"));
  EXPECT_THAT(tokenizer.encode("", With), ElementsAre(kBos));
  EXPECT_THAT(tokenizer.encode("<s>", Without), ElementsAre(kBos));
}

TEST(Tokenizer, DecodesAnyIdsToValidText) {
  const Tokenizer llama(test::fixture("llama"));
  EXPECT_EQ(llama.decode(Tokens{-1, byte_token('A'), 100'000}, With), "A");
  EXPECT_EQ(llama.decode(Tokens{byte_token(0xE6), byte_token(0x9D), byte_token('A')}, With), "\uFFFD\uFFFDA");

  const Tokenizer gpt2(test::fixture("gpt2"));
  Tokens cut_short = gpt2.encode("𝄞", Without);
  cut_short.pop_back();
  EXPECT_EQ(gpt2.decode(cut_short, With), "\uFFFD");
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  const Tokenizer tokenizer(test::fixture("gpt2"));
  for (const char* text :
       {"ab\xFF", "ab\xC3", "ab\xC0\x80", "ab\xE0\x80\x80", "ab\xED\xA0\x80", "ab\xF4\x90\x80\x80"}) {
    EXPECT_THAT([&] { tokenizer.encode(text, With); }, FailsWith(ErrorKind::BadInput, "not UTF-8: byte 2"));
  }
}

TEST(Tokenizer, NamesWhatItCannotUse) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {R"({"model": {"type": "Unigram"}})", "model Unigram is not supported"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix is not supported"},
      {R"({"model": {"dropout": 0.1}})", "dropout is not supported"},
      {R"({"normalizer": {"type": "Precompiled"}})", "normalizer Precompiled is not supported"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "pre-tokenizer Whitespace is not supported"},
      {R"({"post_processor": {"type": "BertProcessing"}})", "BertProcessing is not supported"},
      {R"({"decoder": {"type": "WordPiece"}})", "decoder WordPiece is not supported"},
      {R"({"decoder": {"type": "Strip"}})", "decoder Strip"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "("}}})", "( is malformed"},
      {R"({"model": {"merges": ["a nowhere"]}})", "\"nowhere\", which is not in the vocabulary"},
      {R"({"model": {"merges": ["alone"]}})", "does not have two parts"},
      {R"({"model": {"vocab": {"a": 4000000000}}})", "4000000000 is not a token id"},
      {R"({"model": {"vocab": []}})", "tokenizer.json is damaged"},
      {R"({"model": null})", "tokenizer.json is damaged"},
  };
  for (const auto& [patch, message] : cases) {
    Json file = read_json_file(test::fixture("gpt2/tokenizer.json"));
    file.merge_patch(Json::parse(patch));
    EXPECT_THAT([&] { load(file); }, FailsWith(ErrorKind::BadInput, message));
  }
  const test::TempFolder empty;
  EXPECT_FALSE(Tokenizer::exists_in(empty.path()));
  EXPECT_THAT([&] { Tokenizer{empty.path()}; }, FailsWith(ErrorKind::BadInput, "has no tokenizer.json"));
}

TEST(Tokenizer, RefusesStepsThatWouldFillTheMemory) {
  Json file = read_json_file(test::fixture("gpt2/tokenizer.json"));
  const Json doubling = {{"type", "Replace"}, {"pattern", {{"String", "a"}}}, {"content", "aa"}};
  file["normalizer"] = {{"type", "Sequence"}, {"normalizers", std::vector(60, doubling)}};
  EXPECT_THAT([&] { load(file)->encode("a", With); }, FailsWith(ErrorKind::BadInput, "times as long"));
}

Json with_pattern(const std::string& regex) {
  Json file = read_json_file(test::fixture("gpt2/tokenizer.json"));
  file["pre_tokenizer"] = {{"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", regex}}}};
  return file;
}

TEST(Tokenizer, APatternMayLeaveTheStartOfItsMatchOut) {
  const auto encode = [](const std::string& regex) { return load(with_pattern(regex))->encode("in the end", With); };
  EXPECT_EQ(encode(R"(th\Ke)"), encode("(?<=th)e"));
  EXPECT_NE(encode(R"(th\Ke)"), encode("the"));
}

TEST(Tokenizer, BoundsThePatternsBacktracking) {
  const auto encode = [](const std::string& regex, size_t letters) {
    return load(with_pattern(regex))->encode(std::string(letters, 'a'), With);
  };
  const auto gives_up = FailsWith(ErrorKind::BadInput, "backtracks too much");
  EXPECT_THAT([&] { encode(R"((a|aa)+\d)", 60); }, gives_up);
  // Each start alone stays within Oniguruma's own limit, and so does each search in the second.
  EXPECT_THAT([&] { encode(R"((?:a|aa){1,14}\d)", 300); }, gives_up);
  EXPECT_THAT([&] { encode(R"((?:a|aa){1,14}\d|a)", 300); }, gives_up);
  EXPECT_THAT([&] { encode("(?:()()()()()()()()()()a)*", 5000); }, gives_up);
  // Some real patterns take quadratic time within a word.
  EXPECT_FALSE(encode(R"(a{1,3}(?=(?:aaa)*\b))", 1000).empty());

  EXPECT_THAT([&] { encode(R"((a\g<0>?))", 1); }, FailsWith(ErrorKind::BadInput, "calls a group"));
  EXPECT_FALSE(encode(R"(\\g)", 1).empty());
  EXPECT_THAT([&] { encode(std::string(300, '(') + std::string(300, ')'), 1); },
              FailsWith(ErrorKind::BadInput, "depth limit"));
  EXPECT_THAT([&] { encode(std::string(33'000, 'a'), 1); }, FailsWith(ErrorKind::BadInput, "longer than 32.0 KiB"));
}

TEST(Tokenizer, NamesItsLimits) {
  Json added = Json::array();
  for (int id = 0; id < 1100; ++id)
    added.push_back({{"id", id}, {"content", std::string(4000, 'a') + std::to_string(id)}});
  const Json around = {{"type", "TemplateProcessing"},
                       {"single", std::vector<Json>(17, Json::parse(R"({"SpecialToken": {"id": "x"}})"))},
                       {"special_tokens", {{"x", {{"ids", std::vector(16, 1)}}}}}};
  const std::vector<std::tuple<const char*, Json, const char*>> cases = {
      {"normalizer",
       {{"type", "Sequence"}, {"normalizers", std::vector<Json>(65, {{"type", "NFC"}})}},
       "more than 64 normalizers"},
      {"added_tokens", added, "added tokens are longer than 4.0 MiB"},
      {"post_processor", around, "adds more than 256 tokens"},
  };
  for (const auto& [key, value, message] : cases) {
    Json file = read_json_file(test::fixture("gpt2/tokenizer.json"));
    file[key] = value;
    EXPECT_THAT([&] { load(file); }, FailsWith(ErrorKind::BadInput, message));
  }
}

TEST(Tokenizer, ReadsNoFileOutsideItsFolder) {
  for (const char* name : {"tokenizer.json", "tokenizer.model", "vocab.json", "tokenizer_config.json"}) {
    const test::TempFolder folder;
    std::filesystem::create_symlink(test::fixture("gpt2/tokenizer.json"), folder.path() / name);
    if (!Tokenizer::exists_in(folder.path())) folder.write("tokenizer.json", "{}");
    EXPECT_THAT([&] { Tokenizer{folder.path()}; }, FailsWith(ErrorKind::BadInput, "outside the model's folder"));
  }
}

// Oniguruma has functions of the same names, with other flags and structures.
TEST(Tokenizer, LeavesPosixExpressionsToLibc) {
  Dl_info next{};
  ASSERT_NE(::dladdr(::dlsym(RTLD_NEXT, "regcomp"), &next), 0);
  EXPECT_THAT(next.dli_fname, testing::Not(testing::HasSubstr("onig")));
}

TEST(TextStream, ShowsACharacterOnceItIsComplete) {
  const Tokenizer tokenizer(test::fixture("llama"));
  TextStream stream(tokenizer, {}, true);
  EXPECT_EQ(stream.push(byte_token(0xC3)), "");
  EXPECT_EQ(stream.push(byte_token(0xA9)), "é");
  EXPECT_EQ(stream.push(kBos), "");
  EXPECT_EQ(stream.push(byte_token(0xC3)), "");
  EXPECT_EQ(stream.finish(), "\uFFFD");
}

TEST(TextStream, KeepsALeadingSpaceOnlyWhenItContinuesAText) {
  const Tokenizer tokenizer(test::fixture("llama"));
  const TokenId the = tokenizer.encode("the", Without).at(0);
  EXPECT_EQ(TextStream(tokenizer, {}, true).push(the), " the");
  EXPECT_EQ(TextStream(tokenizer, {}, false).push(the), "the");
}

TEST(TextStream, PiecesAddUpToTheDecodedTextBeforeAStop) {
  for (const char* model : {"gpt2", "llama"}) {
    const Tokenizer tokenizer(test::fixture(model));
    for (unsigned seed = 0; seed < 200; ++seed) {
      std::mt19937 random(seed);
      TextStream stream(tokenizer, {"e t"}, false);
      Tokens tokens;
      std::string streamed;
      while (tokens.size() < 60) {
        tokens.push_back(static_cast<TokenId>(random() % 510));
        const std::string piece = stream.push(tokens.back());
        ASSERT_FALSE(utf8::find_invalid(piece)) << "seed " << seed;
        streamed += piece;
      }
      const std::string whole = tokenizer.decode(tokens, Without);
      EXPECT_EQ(streamed + stream.finish(), whole.substr(0, whole.find("e t"))) << "seed " << seed;
      EXPECT_EQ(stream.stopped(), whole.find("e t") != std::string::npos) << "seed " << seed;
    }
  }
}

TEST(StopStrings, HoldsBackAStopStringThatSpansPieces) {
  StopStrings stops({"END!"});
  EXPECT_EQ(stops.push("ok E"), "ok ");
  EXPECT_EQ(stops.push("ND"), "");
  EXPECT_FALSE(stops.found());
  EXPECT_EQ(stops.push("!x"), "");
  EXPECT_TRUE(stops.found());
  EXPECT_EQ(stops.push("more") + stops.take_held(), "");
}

TEST(StopStrings, ReleasesAFalseStart) {
  StopStrings stops({"aab", ""});
  EXPECT_EQ(stops.push("aaa"), "a");
  EXPECT_EQ(stops.push("ca"), "aac");
  EXPECT_EQ(stops.take_held(), "a");
  EXPECT_FALSE(stops.found());
}

TEST(StopStrings, TheFirstToCompleteWinsAndThenTheLongest) {
  EXPECT_EQ(StopStrings({"abcd", "bc"}).push("xabcd"), "xa");
  EXPECT_EQ(StopStrings({"bc", "abc"}).push("xabcd"), "x");
}

}  // namespace
}  // namespace lockstep
