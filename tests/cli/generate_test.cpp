#include <cmath>
#include <iostream>
#include <set>

#include "engine/os/files.h"
#include "tests/support/program.h"
#include "tests/support/scoped.h"
#include "tests/support/sshd.h"

namespace lockstep::test {
namespace {

using testing::HasSubstr;

constexpr double kLogprobTolerance = 1e-3;

Arguments prompts_of(const Json& cases) {
  Arguments arguments = words("--max-new-tokens 32 --ignore-eos --seed 1");
  for (const Json& each : cases) arguments = arguments + Arguments{"--prompt", each.at("prompt")};
  return arguments;
}

/// Returns the largest difference in log-probability.
double expect_reference(const std::vector<Json>& lines, const Json& cases) {
  EXPECT_EQ(lines.size(), cases.size());
  double largest = 0;
  for (size_t i = 0; i < lines.size(); ++i) {
    const Json& expected = cases.at(i);
    EXPECT_EQ(lines[i].at("prompt_tokens"), expected.at("prompt_tokens")) << "prompt " << i;
    EXPECT_EQ(lines[i].at("tokens"), expected.at("tokens")) << "prompt " << i;
    for (size_t at = 0; at < expected.at("logprobs").size(); ++at) {
      const double difference =
          lines[i].at("logprobs").at(at).get<double>() - expected.at("logprobs").at(at).get<double>();
      largest = std::max(largest, std::abs(difference));
    }
  }
  EXPECT_LT(largest, kLogprobTolerance);
  return largest;
}

class Exactness : public CliTest, public testing::WithParamInterface<std::string> {
 protected:
  static Json cases() { return read_json_file(fixture(GetParam() + "/reference.json")).at("cases"); }

  std::vector<Json> answers(const std::string& options, const Json& prompts = cases()) const {
    return run_json(on_fixture("generate", GetParam(), options) + prompts_of(prompts));
  }
};

using DraftModel = CliTest;

TEST_F(DraftModel, WithAnotherVocabularyIsRefusedByName) {
  const auto with_draft = [](const std::filesystem::path& draft) {
    return on_fixture("generate", "gpt2", "--prompt-ids 5") + Arguments{"--draft-model", draft};
  };
  expect_refusal(with_draft(fixture("qwen3")), 2, "qwen3 has another vocabulary than the model: it has 203 tokens");
  expect_refusal(with_draft(fixture("llama")), 2, "llama has another vocabulary than the model: its token");
}

TEST_F(DraftModel, IsReportedByPlanAndBench) {
  const Arguments draft{"--draft-model", fixture("gpt2"), "--draft-tokens", "3"};
  const Json plan = run_json(on_fixture("plan", "gpt2", "") + draft).at(0);
  EXPECT_EQ(plan.at("draft"), "model");
  EXPECT_GT(plan.at("draft_bytes"), 0);
  const Json bench =
      run_json(on_fixture("bench", "gpt2", "--prompt-tokens 8 --new-tokens 17 --repeats 1") + draft).at(0);
  EXPECT_EQ(bench.at("drafted_tokens"), 12);
  EXPECT_EQ(bench.at("accepted_tokens"), 12);
  EXPECT_EQ(bench.at("tokens_per_step"), 4);
}

INSTANTIATE_TEST_SUITE_P(Fixtures, Exactness, testing::Values("gpt2", "llama"));

TEST_P(Exactness, EverySplitGivesTheBitsOfOneRank) {
  const std::vector<Json> expected = answers("--ranks 1");
  expect_reference(expected, cases());
  EXPECT_THAT(expected.at(0).at("logits_digest").get<std::string>(), testing::MatchesRegex("[0-9a-f]{16}"));
  EXPECT_NE(expected.at(0).at("logits_digest"), expected.at(1).at("logits_digest"));
  for (const char* split : {"--ranks 2", "--ranks 3", "--ranks 2 --stages 2", "--ranks 3 --stages 2",
                            "--ranks 3 --stages 3", "--ranks 2 --step-tokens 7", "--max-sequences 2 --kv-tokens 352"}) {
    EXPECT_EQ(answers(split), expected) << split;
  }
}

TEST_P(Exactness, APromptAloneGivesItsBitsInABatch) {
  const std::vector<Json> together = answers("--ranks 2");
  for (size_t i = 0; i < together.size(); ++i) EXPECT_EQ(answers("", Json::array({cases()[i]})).at(0), together[i]);
}

TEST_P(Exactness, SixteenBitTypesAndRandomWeightsIgnoreTheSplitToo) {
  const Json float32_digest = answers("").at(0).at("logits_digest");
  for (const std::string options : {"--dtype bfloat16", "--dtype float16", "--random-weights"}) {
    const std::vector<Json> expected = answers(options);
    EXPECT_NE(expected.at(0).at("logits_digest"), float32_digest) << options;
    EXPECT_EQ(answers(options + " --ranks 3"), expected) << options;
  }
}

TEST_P(Exactness, TwoSshHostsGiveTheBitsOfOneRank) {
  const SshCluster cluster({.environment = {{ProcessTag::kVariable, tag().value()}}});
  const std::vector<Json> expected = answers("");
  const Arguments hosts{"--hostfile", cluster.write_hostfile(2), "--ssh-config", cluster.config_file()};
  for (const char* split : {"", "--stages 1", "--exclude node-b:1 --stages 2"}) {
    EXPECT_EQ(run_json(on_fixture("generate", GetParam(), split) + hosts + prompts_of(cases())), expected) << split;
  }
}

class Generate : public CliTest {
 protected:
  static Arguments ferry(const std::string& options) {
    return on_fixture("generate", "llama", options) + Arguments{"--prompt", "The ferry l"};
  }
  Json one(const std::string& options) const { return run_json(ferry(options)).at(0); }
  size_t length(const std::string& options) const { return one(options).at("tokens").size(); }
};

TEST_F(Generate, OneSeedGivesOneTextOnAnySplit) {
  const std::string sampling =
      "--temperature 1.2 --top-k 50 --top-p 0.95 --min-p 0.01 --repetition-penalty 1.1 "
      "--max-new-tokens 24 --ignore-eos --num-return-sequences 3 ";
  const std::vector<Json> expected = run_json(ferry(sampling + "--seed 18446744073709551615"));
  ASSERT_EQ(expected.size(), 3);
  EXPECT_EQ(expected[0].at("seed"), ~uint64_t{0});
  EXPECT_EQ((std::set{expected[0].at("tokens"), expected[1].at("tokens"), expected[2].at("tokens")}.size()), 3);
  EXPECT_EQ(run_json(ferry(sampling + "--seed 18446744073709551615 --ranks 3 --stages 2")), expected);
  EXPECT_NE(one(sampling + "--seed 2").at("tokens"), expected[0].at("tokens"));

  const Json unseeded = one(sampling);
  EXPECT_EQ(one(sampling + "--seed " + unseeded.at("seed").dump()), unseeded);
}

TEST_F(Generate, ReadsAPromptFromAFileOrStandardInput) {
  const Arguments job = on_fixture("generate", "llama", "--max-new-tokens 2 --seed 1");
  const std::string prompt = "Grüße\n\n";
  const Json expected = run_json(job + Arguments{"--prompt", prompt}).at(0);
  const Arguments files{"--prompt-file", folder().write("prompt.txt", "\xEF\xBB\xBF" + prompt), "--prompt-file", "-"};
  EXPECT_THAT(run_json(job + files, prompt), testing::ElementsAre(expected, expected));
  expect_refusal(job + Arguments{"--prompt-file", folder().write("western.txt", "caf\xE9")}, 2, "is not UTF-8");
}

// The prompt has 7 tokens, and its greedy answer starts 214, 340, 260, 201.
TEST_F(Generate, HonoursLengthsAndEndTokens) {
  EXPECT_EQ(length("--ignore-eos"), 256);
  EXPECT_EQ(length("--max_length=10"), 3);
  EXPECT_EQ(length("--max-length 10 --max-new-tokens 5"), 5);
  EXPECT_EQ(length("--min-length 50 --max-new-tokens 2"), 2);
  EXPECT_GT(length("--eos-token-id 260 --min-new-tokens 3"), 3);

  const Json ended = one("--eos-token-id 7 --eos-token-id 260");
  EXPECT_EQ(ended.at("tokens"), Json({214, 340, 260}));
  EXPECT_EQ(ended.at("finish_reason"), "stop");
  EXPECT_EQ(ended.at("text"), one("--max-new-tokens 2").at("text"));
}

TEST_F(Generate, EndsBeforeAStopString) {
  const std::string whole = one("--max-new-tokens 8").at("text");
  const Json stopped = one("--stop never --stop en");
  EXPECT_EQ(stopped.at("text"), whole.substr(0, whole.find("en")));
  EXPECT_EQ(stopped.at("finish_reason"), "stop");
}

TEST_F(Generate, KeepsTheOrderOfMixedPromptsAndTakesThemLiterally) {
  const std::vector<std::string> texts{"[a,b]", "--json", "{}", " two  words "};
  Arguments arguments = on_fixture("generate", "gpt2", "--max-new-tokens 1");
  for (const std::string& text : texts) arguments = arguments + Arguments{"--prompt", text, "--prompt-ids", "5, 17"};
  const std::vector<Json> lines = run_json(arguments);
  ASSERT_EQ(lines.size(), 2 * texts.size());
  for (size_t i = 0; i < texts.size(); ++i) {
    EXPECT_EQ(lines[2 * i].at("prompt_tokens"),
              run_json({"tokenize", "--model", fixture("gpt2")}, texts[i]).at(0).at("tokens"));
    EXPECT_EQ(lines[2 * i + 1].at("prompt_tokens"), Json({5, 17}));
  }
}

TEST_F(Generate, ChatGoesThroughTheTemplate) {
  const auto messages = folder().write("chat.json", R"([{"role": "user", "content": "The ferry l"}])");
  const Json tokenized = run_json({"tokenize", "--model", fixture("llama"), "--messages", messages}).at(0);
  EXPECT_THAT(tokenized.at("text").get<std::string>(), HasSubstr("The ferry l"));
  EXPECT_EQ(one("--chat --max-new-tokens 1").at("prompt_tokens"), tokenized.at("tokens"));
}

TEST_F(Generate, StreamedTextIsTheJsonText) {
  const std::string options = "--max-new-tokens 40 --ignore-eos";
  const std::string text = one(options).at("text");
  EXPECT_EQ(run(ferry(options)).out, text + "\n");
  EXPECT_EQ(run(ferry(options) + Arguments{"--prompt", "The ferry l"}).out,
            "--- prompt 1 ---\n" + text + "\n\n--- prompt 2 ---\n" + text + "\n");
}

TEST_F(Generate, RandomWeightsNeedOnlyAConfigInARelativeFolder) {
  folder().write("a model/config.json", read_file(fixture("llama/config.json")));
  const Outcome outcome = run(Arguments{"generate", "--model", std::filesystem::relative(folder().path() / "a model")} +
                              words("--device cpu --random-weights --prompt-ids 1,2 --max-new-tokens 3 --ignore-eos"));
  EXPECT_EQ(outcome.code, 0) << outcome.errors;
  EXPECT_THAT(outcome.out, testing::MatchesRegex("[0-9]+,[0-9]+,[0-9]+\n"));
}

TEST_F(Generate, VerboseShowsWhatAWrapperSaysAfterACleanStop) {
  const ScopedVariable wrapper("LOCKSTEP_RANK_WRAPPER",
                               "sh " + folder().write("wrapper", "\"$@\"; echo ended with $?").string());
  EXPECT_THAT(run(ferry("--ranks 2 --max-new-tokens 2")).errors, testing::Not(HasSubstr("ended with")));
  EXPECT_THAT(
      run(ferry("--ranks 2 --max-new-tokens 2 --verbose")).errors,
      testing::AllOf(HasSubstr("[localhost rank 0] ended with 0"), HasSubstr("[localhost rank 1] ended with 0")));
}

class RealModel : public CliTest, public testing::WithParamInterface<std::string> {};

INSTANTIATE_TEST_SUITE_P(Hub, RealModel, testing::Values("gpt2", "smollm2-135m-instruct"));

TEST_P(RealModel, GivesTheGreedyTokensOfTransformers) {
  const Json reference = read_json_file(fixture("reference/" + GetParam() + ".json"));
  const std::string model = reference.at("model");
  if (const Outcome probe = run({"tokenize", "--model", model}); probe.code == 1) {
    GTEST_SKIP() << "The hub cannot be reached: " << probe.errors;
  }
  const Json& cases = reference.at("cases");
  ASSERT_EQ(cases.size(), 20);
  const std::vector<Json> lines =
      run_json(Arguments{"generate", "--model", model} + words("--device cpu --dtype float32") + prompts_of(cases));
  std::cout << model << ": log-probabilities differ by at most " << expect_reference(lines, cases) << "\n";
}

}  // namespace
}  // namespace lockstep::test
