// A batch with a scripted job.

#include "engine/serving/batch/batch.h"

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/base/json.h"
#include "engine/base/strings.h"
#include "engine/os/files.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/scoped.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using test::FailsWith;

class ScriptedBatch : public testing::Test, protected Controller {
 protected:
  static constexpr int kPromptTokens = 10;
  static constexpr int kModelContext = 512;

  ScriptedBatch() : umask_(::umask(0)) {}
  ~ScriptedBatch() override { ::umask(umask_); }

  void send(Command command) override {
    for (Request& request : std::get<RequestGroup>(command).requests) requests.push_back(std::move(request));
  }

  /// Gives the batch its plan, and takes its first requests.
  void launch(BatchRun& batch) {
    requests.clear();
    batch.handle(JobPlanned{
        .plan = plan, .model = {read_file(test::fixture("llama/config.json"))}, .model_digest = model_digest});
    batch.advance(*this);
  }

  /// With a model that never ends an answer by itself.
  BatchProgress run() {
    BatchRun batch(options, observer);
    requests.clear();
    needed_a_job = !batch.done();
    if (needed_a_job) launch(batch);
    for (const Request& request : requests) {
      const int tokens = std::min(request.options.max_new_tokens.value_or(kModelContext), plan.context - kPromptTokens);
      batch.handle(SequenceFinished{.request = request.id,
                                    .text = std::to_string(tokens),
                                    .prompt_tokens = std::vector<TokenId>(kPromptTokens),
                                    .tokens = std::vector<TokenId>(tokens),
                                    .reason = FinishReason::Length});
    }
    EXPECT_TRUE(batch.done());
    batch.publish();
    return batch.progress();
  }

  static auto Counts(int answered, int skipped, int truncated, int replaced) {
    return testing::FieldsAre(answered, skipped, 0, 0, truncated, replaced);
  }

  Json result(const std::string& name) const { return read_json_file(options.output / name); }
  int mode(const std::string& name) const { return static_cast<int>(fs::status(options.output / name).permissions()); }

  const std::string good = R"({"id": "a", "prompt": "a"})";
  test::TempFolder folder;
  BatchOptions options{
      .input = folder.path() / "in", .output = folder.path() / "out", .job = {.model = "m"}, .chat = true};
  BatchObserver observer{[](const BatchRecord&, const std::string&) {}, [](const std::string&) {}};
  JobPlan plan{.vocabulary = 100, .context = kModelContext, .kv_tokens = 4096, .max_sequences = 8, .stages = {{}}};
  std::vector<Request> requests;
  std::string model_digest;
  bool needed_a_job = false;

 private:
  mode_t umask_;
};

TEST_F(ScriptedBatch, KeepsEveryStageFullAsOneUnpacedCaller) {
  std::string lines;
  for (int id = 0; id < 100; ++id) lines += fmt::format(R"({{"id": {}, "prompt": "a", "n": {}}})", id, 1 + (id % 2));
  folder.write("in/a.jsonl", lines);
  for (const int stages : {1, 3, 8}) {
    plan.stages.resize(stages);
    BatchRun batch(options, observer);
    launch(batch);
    int open = 0;
    for (const Request& request : requests) {
      open += request.options.sequences;
      EXPECT_FALSE(request.paced);
      EXPECT_THAT(request.caller, testing::AllOf(testing::Ne(0), testing::Eq(requests.front().caller)));
    }
    const int wanted = (stages + 1) * plan.max_sequences;
    EXPECT_THAT(open, testing::AnyOf(wanted, wanted + 1)) << stages;
  }
}

TEST_F(ScriptedBatch, ARequestThatCrashesRanksFailsAlone) {
  folder.write("in/a.json", good);
  BatchRun batch(options, observer);
  launch(batch);
  RequestFailed failed{requests.at(0).id, {ErrorKind::Fault, "It crashed."}};
  batch.handle(failed);
  EXPECT_FALSE(batch.done()) << "A prompt that loses its job stays open.";
  failed.failure.code = ErrorCode::CrashesRanks;
  batch.handle(failed);
  EXPECT_TRUE(batch.done());
  EXPECT_EQ(result("errors/a.json.error.json")["error"], "It crashed.");
}

TEST_F(ScriptedBatch, AnAnswerThatALoweredContextCutIsMadeAgainOnlyWithMoreRoom) {
  folder.write("in/a.jsonl", good + R"({"id": "b", "prompt": "b", "max_tokens": 54})");
  const auto cut_by = [&](const char* name) { return result(name)["lockstep"]["sequences"][0]["cut_by"]; };
  plan.context = 64;
  EXPECT_THAT(run(), Counts(2, 0, 2, 0));
  EXPECT_EQ(cut_by("a.json"), "lowered_context");
  EXPECT_EQ(cut_by("b.json"), "length_limit");
  EXPECT_THAT(run(), Counts(0, 2, 2, 0));
  plan.context = 32;
  EXPECT_THAT(run(), Counts(0, 2, 2, 0));
  plan.context = kModelContext;
  EXPECT_THAT(run(), Counts(1, 1, 2, 1));
  EXPECT_EQ(result("replaced/a.json")["response"], "54");
  EXPECT_EQ(result("a.json")["response"], "502");
  EXPECT_EQ(cut_by("a.json"), "context");
  EXPECT_THAT(run(), Counts(0, 2, 2, 0));
  EXPECT_FALSE(needed_a_job);
}

TEST_F(ScriptedBatch, AModelOnTheHostsIsToldByTheDigestOfItsFiles) {
  folder.write("in/a.json", good);
  const std::filesystem::path also_here = folder.write("model/config.json", "{}").parent_path();
  for (const JobOptions& job :
       {JobOptions{.model = "owner/name"}, JobOptions{.model = also_here, .hostfile = "hosts"}}) {
    fs::remove_all(options.output);
    options.job = job;
    model_digest = "first";
    EXPECT_THAT(run(), Counts(1, 0, 1, 0));
    EXPECT_THAT(run(), Counts(0, 1, 1, 0));
    model_digest = "second";
    EXPECT_THAT(run(), Counts(1, 0, 1, 1));
    EXPECT_EQ(result("replaced/a.json")["lockstep"]["model_digest"], "first");
    EXPECT_EQ(result("a.json")["lockstep"]["model_digest"], "second");
  }
  options.job.hostfile.reset();
  EXPECT_THAT(run(), Counts(0, 1, 1, 0));
  EXPECT_FALSE(needed_a_job) << "A folder on this computer is told by its sizes and times.";
}

TEST_F(ScriptedBatch, NewFieldsDoNotPassAnAnswerOffAsAnotherModels) {
  folder.write("in/a.json", good);
  model_digest = "first";
  run();
  folder.write("in/a.json", R"({"id": "a", "prompt": "a", "label": 1})");
  model_digest = "second";
  EXPECT_THAT(run(), Counts(1, 0, 1, 1));
}

TEST_F(ScriptedBatch, AnOlderResultIsMadeAgainOnlyIfItFellShortOfItsLimit) {
  folder.write("in/a.json", good);
  const auto store = [&](int generated, const Json& settings) {
    const Json about{
        {"format", 1},
        {"sequences",
         Json::array({{{"finish_reason", "length"}, {"prompt_length", 9}, {"generated_length", generated}}})},
        {"settings", settings},
        {"prompt_digest", text_digest("a")},
        {"input_digest", read_batch_file(options.input / "a.json", options).at(0).digest}};
    folder.write("out/a.json", dump_json({{"id", "a"}, {"prompt", "a"}, {"response", "old"}, {"lockstep", about}}));
  };
  for (const int generated : {55, 256}) {
    store(generated, {{"chat", true}, {"model", "m"}});
    EXPECT_THAT(run(), Counts(1, 0, 1, 1)) << "A chat's limit is the context.";
  }
  options.chat = false;
  store(256, {{"model", "m"}});
  EXPECT_THAT(run(), Counts(0, 1, 1, 0));
  EXPECT_FALSE(needed_a_job);
  store(55, {{"model", "m"}});
  EXPECT_THAT(run(), Counts(1, 0, 1, 1));
}

TEST_F(ScriptedBatch, ResultsOfFormatOneAreKnownAndWrittenAlike) {
  const fs::path stored = test::fixture("formats/batch-1");
  options = {.input = stored / "prompts.jsonl",
             .output = options.output,
             .job = {.model = "example/llama"},
             .generation = {.max_new_tokens = 4, .temperature = 1, .seed = 7, .sequences = 2}};
  const std::string before = read_file(stored / "answers/sky.json");
  const fs::path copy = folder.write("out/sky.json", before);
  EXPECT_THAT(run(), testing::FieldsAre(0, 1, 1, 0, 1, 0));
  const char* failure = "errors/prompts.jsonl.2.error.json";
  EXPECT_EQ(read_file(options.output / failure), read_file(stored / "answers" / failure));
  BatchOutput output(options, {});
  EXPECT_TRUE(output.refresh_result(read_batch_file(options.input, options).at(0)));
  EXPECT_EQ(read_file(copy), before);
  EXPECT_EQ(output.store().replaced(), 0);
}

TEST_F(ScriptedBatch, OnlyTheModelsOwnFilesCountAndOlderDigestsStillHold) {
  const fs::path model = folder.write("model/config.json", "{}").parent_path();
  folder.write("model/model.safetensors.index.json", R"({"weight_map": {"a": "part.safetensors"}})");
  folder.write("model/part.safetensors", "1");
  fs::last_write_time(folder.write("model/training_args.bin", "1"),
                      fs::file_time_type::clock::now() - std::chrono::hours(1));
  options.job.model = model;
  folder.write("in/a.json", good);
  EXPECT_THAT(run(), Counts(1, 0, 1, 0));

  std::string listing;
  for (const fs::path& file : std::set<fs::path>(fs::directory_iterator(model), {})) {
    listing += fmt::format("{} {} {}\n", file.filename().string(), fs::file_size(file),
                           fs::last_write_time(file).time_since_epoch().count());
  }
  const std::string current = read_file(options.output / "a.json");
  const std::string older = replace_all(current, ModelStamp(model).digest(), text_digest(listing));
  ASSERT_NE(older, current);
  for (const char* log : {"train.log", "log.txt", "results.json", "optimizer.pt"}) {
    folder.write(std::string("model/") + log, "step 1");
    for (const std::string& stored : {current, older}) {
      folder.write("out/a.json", stored);
      EXPECT_THAT(run(), Counts(0, 1, 1, 0)) << log;
    }
  }
  for (const char* own : {"part.safetensors", "generation_config.json", "tokenizer.json"}) {
    folder.write(std::string("model/") + own, "{ }");
    EXPECT_THAT(run(), Counts(1, 0, 1, 1)) << own;
  }
}

TEST_F(ScriptedBatch, WhateverHasAResultsNameIsKept) {
  folder.write("in/a.json", good);
  std::string numbers = "[0";
  for (int count = 0; count < 20'000; ++count) numbers += ",0";
  const std::vector<std::string> others{"", "\xFF\xFE", R"({"id": "a", "response": "mine"})",
                                        R"({"lockstep": {"format": 1, "sequences": 5}})", numbers + "]"};
  for (size_t at = 0; at < others.size(); ++at) {
    folder.write("out/a.json", others[at]);
    EXPECT_THAT(run(), Counts(1, 0, 1, 1));
    EXPECT_EQ(read_file(options.output / "replaced" / (at == 0 ? "a.json" : fmt::format("a.{}.json", at + 1))),
              others[at]);
  }
  const fs::path elsewhere = folder.write("elsewhere", "mine");
  fs::remove(options.output / "a.json");
  fs::create_symlink(elsewhere, options.output / "a.json");
  EXPECT_THAT(run(), Counts(1, 0, 1, 1));
  EXPECT_EQ(read_file(elsewhere), "mine");
  fs::remove(options.output / "a.json");
  ASSERT_EQ(::mkfifo((options.output / "a.json").c_str(), 0600), 0);
  EXPECT_THAT(run(), Counts(1, 0, 1, 1));
}

TEST_F(ScriptedBatch, NothingIsMovedUntilItsSuccessorIsOnDisk) {
  folder.write("in/a.json", good);
  const fs::path earlier = folder.write("out/a.json", "mine");
  BatchRun batch(options, observer);
  launch(batch);
  {
    const test::ScopedFileLimit full(0);
    EXPECT_THROW(batch.handle(SequenceFinished{.request = requests.at(0).id}), Error);
  }
  EXPECT_THAT(std::set<fs::path>(fs::directory_iterator(options.output), {}), testing::ElementsAre(earlier));
  EXPECT_EQ(read_file(earlier), "mine");
}

TEST_F(ScriptedBatch, NewFieldsKeepTheAnswerAndLoseNoOldOnes) {
  folder.write("in/a.json", good);
  EXPECT_THAT(run(), Counts(1, 0, 1, 0));
  folder.write("in/a.json", R"({"id": "a", "prompt": "a", "label": 1, "response": "given"})");
  EXPECT_THAT(run(), Counts(0, 1, 1, 0));
  folder.write("in/a.json", R"({"id": "a", "prompt": "a", "label": 1})");
  EXPECT_THAT(run(), Counts(0, 1, 1, 1));
  EXPECT_EQ(result("replaced/a.json")["lockstep"]["displaced"]["response"], "given");
}

TEST_F(ScriptedBatch, OnlyItsOwnFailureRecordsAreClearedAway) {
  folder.write("in/a.json", "{}");
  const fs::path other = folder.write("out/errors/other.error.json", R"({"error": "mine"})");
  folder.write("out/errors/a.json.error.json", "mine");
  EXPECT_EQ(run().replaced, 1);
  EXPECT_EQ(run().replaced, 0);
  EXPECT_TRUE(fs::exists(other));
  EXPECT_EQ(read_file(options.output / "replaced/a.json.error.json"), "mine");
}

TEST_F(ScriptedBatch, NothingThatItWritesIsMoreOpenThanItsInput) {
  const fs::path input = folder.write("in/a.jsonl", good + "{}");
  for (const auto& [file, folders] : {std::pair(0600, 0700), {0640, 0750}, {0444, 0755}, {0664, 0775}}) {
    options.output = folder.path() / fmt::format("out{}/", file);
    options.system.reset();
    fs::permissions(input, static_cast<fs::perms>(file));
    run();
    options.system = "Another";
    run();
    for (const char* name : {"a.json", "replaced/a.json", "errors/a.jsonl.2.error.json"}) EXPECT_EQ(mode(name), file);
    for (const char* name : {".", "replaced", "errors"}) EXPECT_EQ(mode(name), folders) << name;
  }
  fs::permissions(options.input, fs::perms::owner_all);
  folder.write("in/a.jsonl", R"({"id": "a", "prompt": "a", "secret": 1})");
  EXPECT_THAT(run(), Counts(0, 1, 1, 0));
  EXPECT_EQ(mode("a.json"), 0600) << "The input's folder hides the file.";
}

TEST_F(ScriptedBatch, AnotherGroupDoesNotInheritTheInputsGroupsRights) {
  const fs::path input = folder.write("in/a.json", good);
  if (::chown(input.c_str(), ::geteuid(), ::getegid() + 1) != 0) GTEST_SKIP() << "This user cannot give files away.";
  fs::permissions(input, static_cast<fs::perms>(0640));
  run();
  EXPECT_EQ(mode("a.json"), 0600);
}

TEST_F(ScriptedBatch, ARecordsOwnSettingsDecideWhetherItsResultHolds) {
  folder.write("in/a.jsonl", good + R"({"id": "b", "prompt": "b", "temperature": 0.5, "system": "Own"})");
  EXPECT_THAT(run(), Counts(2, 0, 2, 0));
  options.generation.temperature = 1;
  options.system = "All";
  EXPECT_THAT(run(), Counts(1, 1, 2, 1));
  EXPECT_EQ(std::get<std::vector<ChatMessage>>(requests.at(0).prompt).at(0).content, "All");
  for (const char* setting : {R"("top_k": 3)", R"("presence_penalty": 1)", R"("frequency_penalty": 1)",
                              R"("logit_bias": {"5": 1})", R"("logit_bias": {"5": 2})", R"("system": "Own")"}) {
    folder.write("in/a.jsonl", fmt::format(R"({{"id": "a", "prompt": "a", {}}})", setting));
    EXPECT_THAT(run(), Counts(1, 0, 1, 1)) << setting;
    folder.write("in/a.jsonl", good);
    EXPECT_THAT(run(), Counts(1, 0, 1, 1)) << setting;
  }
}

class ScriptedLines : public ScriptedBatch {
 protected:
  ScriptedLines() { options.output = folder.path() / "out.jsonl"; }

  /// Each line's prompt, in a file beside the output.
  std::string prompts(const std::string& suffix = "") const {
    std::string found;
    for (const JsonRecord& line : read_json_records(read_file(options.output.string() + suffix))) {
      found += Json::parse(find_field(line.fields, "prompt")->json).get<std::string>();
    }
    return found;
  }
};

TEST_F(ScriptedLines, AKilledRunKeepsItsAnswersAndLeavesTheFileAlone) {
  folder.write("in/a.csv", "prompt\na\nb\nc\n");
  folder.write("out.jsonl", R"({"prompt": "mine"})");
  {
    BatchRun batch(options, observer);
    launch(batch);
    batch.handle(SequenceFinished{.request = requests.at(2).id, .reason = FinishReason::Stop});
    const test::ScopedFileLimit full(fs::file_size(folder.path() / "out.jsonl.unfinished") + 9);
    EXPECT_THROW(batch.handle(SequenceFinished{.request = requests.at(1).id}), Error);
  }
  EXPECT_EQ(prompts(), "mine");
  EXPECT_EQ(prompts(".unfinished"), "c");
  folder.write("out.jsonl.unfinished", read_file(folder.path() / "out.jsonl.unfinished") + R"({"prompt": "ha)");
  EXPECT_THAT(run(), Counts(2, 1, 2, 1));
  EXPECT_EQ(prompts(), "abc");
  EXPECT_EQ(prompts(".replaced"), "mine");
  EXPECT_FALSE(fs::exists(folder.path() / "out.jsonl.unfinished"));
}

TEST_F(ScriptedLines, FollowTheInputAndLoseNoResult) {
  folder.write("in/a.csv", "id,prompt\n1,a\n2,b\n3,c\n");
  EXPECT_THAT(run(), Counts(3, 0, 3, 0));
  folder.write("in/a.csv", "id,prompt,label\n3,c,new\n1,x,\n");
  EXPECT_THAT(run(), Counts(1, 1, 2, 2));
  EXPECT_EQ(prompts(), "cx");
  EXPECT_EQ(prompts(".replaced"), "ab");
  folder.write("in/a.csv", "id,prompt\n2,b\n4,\n");
  for (const int replaced : {2, 0}) EXPECT_THAT(run(), testing::FieldsAre(0, 1, 1, 0, 1, replaced));
  EXPECT_EQ(prompts(), "b");
  EXPECT_THAT(prompts(".replaced"), testing::UnorderedElementsAre('a', 'b', 'c', 'x'));
}

TEST_F(ScriptedLines, AreNoMoreOpenThanTheirInputAndNeverReplaceANewerFormat) {
  fs::permissions(folder.write("in/a.json", good), static_cast<fs::perms>(0640));
  folder.write("out.jsonl", "mine");
  run();
  for (const char* name : {"out.jsonl", "out.jsonl.replaced"}) {
    EXPECT_EQ(fs::status(folder.path() / name).permissions(), static_cast<fs::perms>(0640)) << name;
  }
  folder.write("out.jsonl", R"({"lockstep": {"format": 2}})");
  EXPECT_THAT([&] { run(); }, FailsWith(ErrorKind::BadInput, "newer Lockstep"));
  EXPECT_FALSE(fs::exists(folder.path() / "out.jsonl.unfinished"));
}

Json settings_with(const std::string& fields, const BatchOptions& options = {.chat = true}) {
  Json settings = Json::parse(batch_settings(options, read_json_records("{" + fields + "}").at(0).fields));
  for (const char* key : {"model", "chat"}) settings.erase(key);
  return settings;
}

TEST(RecordOptions, AreReadAsUsersSpellThem) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("max_tokens": 5, "min_tokens": 2, "n": 3)",
       R"("max_new_tokens": 5, "min_new_tokens": 2, "num_return_sequences": 3)"},
      {R"("Max Tokens": 5.0, "maxOutputTokens": 5, "seed": 7.0)", R"("max_new_tokens": 5, "seed": 7)"},
      {R"("top_p": "0.5", "ignore_eos": "TRUE", "stop": "1")", R"("top_p": 0.5, "ignore_eos": true, "stop": ["1"])"},
      {R"("top_k": -1, "top_p": 0.5, "min_p": 0.25)", R"("top_k": 0, "top_p": 0.5, "min_p": 0.25)"},
      {R"("do_sample": false, "temperature": 0.7)", R"("temperature": 0)"},
      {R"("do_sample": true, "temperature": 0.5)", R"("temperature": 0.5)"},
      {R"("stop": "x", "eos_token_id": 4, "ignore_eos": true)",
       R"("stop": ["x"], "eos_token_id": [4], "ignore_eos": true)"},
      {R"("system_prompt": "s", "repetition_penalty": 2)", R"("system": "s", "repetition_penalty": 2)"},
      {R"("temperature": null, "max_tokens": NaN, "system": "", "seed": "")", ""},
      {R"("num_beams": 1, "tools": [], "echo": false, "response_format": {"type": "text"})", ""},
      {R"("guided_json": {"z": 1, "a": 2})", R"("structured_outputs": {"json": "{\"z\":1,\"a\":2}"})"},
      {R"("guided_regex": "1", "response_format": "text")", R"("structured_outputs": {"regex": "1"})"},
      {R"("model": "x", "options": {"A": "1", "N": "2"}, "meta": {"seed": 1})", ""},
  };
  for (const auto& [fields, expected] : cases)
    EXPECT_EQ(settings_with(fields), Json::parse("{" + expected + "}")) << fields;
  EXPECT_EQ(settings_with(R"("max_length": 9)", {.generation = {.max_new_tokens = 5}}), Json({{"max_length", 9}}));
}

TEST(RecordOptions, ThatCannotBeHonouredAreRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("max_tokens": 0)", "max_tokens must be"},
      {R"("temperature": "warm")", "temperature must be a number"},
      {R"("system": ["a"])", "system must be a string"},
      {R"("max_tokens": 5, "max_new_tokens": 6)", "both max_tokens and max_new_tokens"},
      {R"("do_sample": true)", "do_sample needs"},
      {R"("num_beams": 4)", "num_beams is not supported"},
      {R"("response_format": {"type": "xml"})", "response_format.type must be"},
      {R"("guided_regex": "a", "guided_choice": ["a"])", "an answer has one format"},
      {R"("enable_thinking": false)", "enable_thinking is not supported"},
      {R"("sampling_params": {"top_p": 0.5})", "sampling_params.top_p"},
  };
  for (const auto& bad : cases) {
    EXPECT_THAT([&] { settings_with(bad.first); }, FailsWith(ErrorKind::BadInput, bad.second));
  }
  EXPECT_THAT([] { settings_with(R"("system": "s")", {}); }, FailsWith(ErrorKind::BadInput, "needs --chat"));
}

}  // namespace
}  // namespace lockstep
