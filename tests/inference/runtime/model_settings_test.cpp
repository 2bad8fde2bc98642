// What a model's own files say about generating. The expected tokens are those of transformers 5.27.1.

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "engine/base/json.h"
#include "engine/inference/runtime/requests/input_processor.h"
#include "engine/os/files.h"
#include "tests/inference/runtime/thread_job.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

using Tokens = std::vector<TokenId>;

/// A copy of some fixtures, of which the first wins.
class Model {
 public:
  Model(std::initializer_list<const char*> fixtures) {
    for (const char* name : fixtures) {
      std::filesystem::copy(test::fixture("generation") / name, folder_.path(),
                            std::filesystem::copy_options::skip_existing | std::filesystem::copy_options::recursive);
    }
  }

  Model& with(const char* file, std::string_view keys) {
    Json json = exists(folder_.path() / file) ? read_json_file(folder_.path() / file) : Json::object();
    json.update(Json::parse(keys));
    folder_.write(file, dump_json(json));
    return *this;
  }

  SequenceFinished answer(Prompt prompt, GenerationOptions options, PlanOptions plan = {}) const {
    const Request request{0, std::move(prompt), std::move(options)};
    const test::Outcome outcome = test::run_job({.model = folder_.path(), .plan = std::move(plan)}, {request});
    pieces = outcome.pieces;
    return outcome.sequences.at(0);
  }

  Tokens tokens(GenerationOptions options = {.max_new_tokens = 12}, PlanOptions plan = {}) const {
    return answer(Tokens{1, 17, 45, 99, 17, 45}, std::move(options), std::move(plan)).tokens;
  }

  SequenceFinished chat(GenerationOptions options) const {
    return answer(std::vector<ChatMessage>{{"user", "Hi"}}, std::move(options));
  }

  GenerationConfig config() const { return read_generation_config(folder_.path(), 259); }

  mutable std::vector<TokenGenerated> pieces;  ///< Of the last answer.

 private:
  test::TempFolder folder_;
};

Tokens tokens_with(std::string_view settings, GenerationOptions options = {.max_new_tokens = 12}) {
  Model model{"repeats"};
  const Tokens tokens = model.with("generation_config.json", settings).tokens(options);
  EXPECT_EQ(model.tokens(std::move(options), {.engine = {.draft = DraftKind::Lookup}}), tokens) << settings;
  return tokens;
}

const Tokens kWithout169{106, 106, 106, 56, 242, 186, 40, 256, 24, 43, 242, 218};
const Tokens kPenalized{169, 43, 72, 199, 106, 243, 136, 158, 139, 101, 31, 223};

TEST(ModelSettings, ThoseThatChangeAnAnswerAreApplied) {
  EXPECT_EQ(tokens_with(R"({"bad_words_ids": [[169]]})"), kWithout169);
  EXPECT_EQ(tokens_with(R"({"suppress_tokens": [169, 100000]})"), kWithout169);
  EXPECT_EQ(tokens_with(R"({"eos_token_id": 169, "min_new_tokens": 8})"), kWithout169);
  EXPECT_EQ(tokens_with(R"({"eos_token_id": 169, "min_length": 14})"), kWithout169);
  EXPECT_EQ(tokens_with(R"({"no_repeat_ngram_size": 2})"),
            (Tokens{169, 169, 72, 199, 106, 243, 148, 9, 92, 190, 101, 209}));
  EXPECT_EQ(tokens_with(R"({"repetition_penalty": 5})"), kPenalized);
  EXPECT_EQ(tokens_with(R"({"begin_suppress_tokens": [169]})", {.max_new_tokens = 2}), (Tokens{106, 106}));
  EXPECT_EQ(tokens_with(R"({"bad_words_ids": [[45, 169], [1, 106]]})", {.max_new_tokens = 2}), (Tokens{106, 106}));
  EXPECT_EQ(tokens_with(R"({"forced_eos_token_id": 7})", {.max_new_tokens = 3}), (Tokens{169, 169, 7}));
  EXPECT_EQ(tokens_with(R"({"forced_eos_token_id": 7})", {.max_new_tokens = 3, .temperature = 9, .seed = 1}).back(), 7);
  EXPECT_EQ(tokens_with(R"({"eos_token_id": 169, "bad_words_ids": [[169]]})"), Tokens{169}) << "an end is no bad word";
  Model forced{"repeats"};
  forced.with("generation_config.json", R"({"forced_bos_token_id": 5})");
  EXPECT_EQ(forced.answer(Tokens{1}, {.max_new_tokens = 1}).tokens, Tokens{5});
}

TEST(ModelSettings, ARequestsOwnLengthsWin) {
  EXPECT_EQ(tokens_with(R"({"max_new_tokens": 5})", {.ignore_eos = true}).size(), 5);
  EXPECT_EQ(tokens_with(R"({"max_length": 9})", {.ignore_eos = true}).size(), 3);
  EXPECT_EQ(tokens_with(R"({"max_length": 20})", {.ignore_eos = true}).size(), 122) << "20 means unset";
  EXPECT_EQ(tokens_with(R"({"max_new_tokens": 5})", {.max_length = 13, .ignore_eos = true}).size(), 7);
  EXPECT_EQ(tokens_with(R"({"eos_token_id": 169, "min_new_tokens": 8})", {.min_new_tokens = 0}), Tokens{169});
}

TEST(ModelSettings, ConfigJsonHoldsThemOnlyWhereThereIsNoGenerationConfig) {
  Model model{"repeats"};
  EXPECT_EQ(model.with("config.json", R"({"repetition_penalty": 5.0})").tokens(), kPenalized);
  EXPECT_EQ(model.with("generation_config.json", "{}").tokens(), tokens_with("{}"));
}

TEST(ModelSettings, AnUnsetValueHidesNoOtherKey) {
  for (const char* unset : {"null", "-1", "false", "[]", "\"\""}) {
    Json settings{{"repetition_penalty", 5}};
    for (const char* key : {"do_sample", "temperature", "top_k", "top_p", "min_p", "eos_token_id", "max_length",
                            "min_new_tokens", "bad_words_ids", "no_repeat_ngram_size", "stop_strings", "num_beams"}) {
      settings[key] = Json::parse(unset);
    }
    Model model{"repeats"};
    EXPECT_EQ(model.with("generation_config.json", dump_json(settings)).tokens(), kPenalized) << unset;
    EXPECT_THAT(model.config().notes, testing::IsEmpty()) << unset;
  }
}

TEST(ModelSettings, ThoseThatAreNotAppliedAreNamed) {
  Model model{"repeats"};
  model.with("generation_config.json", R"({"num_beams": 1, "typical_p": 1.0, "eta_cutoff": 0.0, "use_cache": true})");
  EXPECT_THAT(model.config().notes, testing::IsEmpty());
  model.with("generation_config.json", R"({"num_beams": 4, "typical_p": 0.9, "token_healing": true})");
  EXPECT_THAT(model.config().notes, testing::ElementsAre(testing::HasSubstr("num_beams, typical_p, token_healing")));
}

// This model answers OK<|im_end|>xyxy..., and its config names another EOS token.
const Tokens kOk{49, 45, 2};

TEST(ModelSettings, TheTokenizersEndTokenEndsAnAnswer) {
  Model model{"says-ok"};
  const SequenceFinished answer = model.with("tokenizer_config.json", R"({"eos_token": "<|im_end|>"})").chat({});
  EXPECT_EQ(answer.text, "OK");
  EXPECT_EQ(answer.tokens, kOk);
  EXPECT_EQ(answer.reason, FinishReason::Stop);
}

TEST(ModelSettings, AChatRunsAsFarAsTheContextUnlessALengthIsGiven) {
  Model model{"says-ok"};
  model.with("config.json", R"({"max_position_embeddings": 400})")
      .with("generation_config.json", R"({"max_new_tokens": 5})");
  const SequenceFinished answer = model.chat({.ignore_eos = true});
  EXPECT_EQ(answer.prompt_tokens.size() + answer.tokens.size(), 400);
}

TEST(Stops, AStopStringMaySpellASpecialToken) {
  const auto answer = [](const char* stop) { return Model{"says-ok"}.chat({.max_new_tokens = 8, .stop = {stop}}); };
  EXPECT_EQ(answer("<|im_end|>").tokens, kOk);
  EXPECT_EQ(answer("<|im_end|>").text, "OK");
  EXPECT_EQ(answer("K<|im_end|>xy").text, "O");
  EXPECT_EQ(answer("<|im_end|>x").text, "OK");
  EXPECT_EQ(answer("K<|im_end|>y").text, "OKxyxyx");
  EXPECT_EQ(answer("im_end").text, "OKxyxyx") << "a part of its name is no stop";
  EXPECT_EQ(answer("Kx").text, "O") << "the text never holds a stop string";
  Model model{"says-ok"};
  EXPECT_EQ(model.with("generation_config.json", R"({"stop_strings": "yx"})").chat({}).text, "OKx");
}

TEST(Stops, AStopStringWithinTheLeastLengthIsText) {
  const auto answer = [](int least) {
    return Model{"says-ok"}.chat({.max_new_tokens = 12, .min_new_tokens = least, .stop = {"xy", "<|im_end|>"}});
  };
  EXPECT_EQ(answer(2).text, "OK");
  EXPECT_EQ(answer(3).tokens.size(), 5);
  EXPECT_EQ(answer(5).text, "OKxy");
  EXPECT_EQ(answer(5).tokens.size(), 7);
  EXPECT_EQ(answer(12).text, "OKxyxyxyxyx");
}

TEST(PaddedHead, ARowWithoutATokenIsNeverChosenOrListed) {
  const Model model{"padded-head", "says-ok"};
  EXPECT_EQ(model.tokens({.max_new_tokens = 1, .top_logprobs = 20}), Tokens{66});
  const std::vector<ScoredToken> top = model.pieces.at(0).scores.value_or(TokenScores{}).top_k;
  ASSERT_EQ(top.size(), 20);
  EXPECT_EQ(top[0].token, 66);
  EXPECT_THAT(model.tokens({.max_new_tokens = 100, .temperature = 30, .seed = 1, .ignore_eos = true}),
              testing::Each(testing::Lt(259)));
  EXPECT_EQ(Model{"padded-head"}.tokens({.max_new_tokens = 1}), Tokens{262}) << "with no tokenizer, any row may be one";
}

}  // namespace
}  // namespace lockstep
