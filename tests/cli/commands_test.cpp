#include <fstream>

#include "app/cli/commands/bench_figures.h"
#include "app/cli/terminal/json_format.h"
#include "app/cli/terminal/text_format.h"
#include "app/options/console_arguments.h"
#include "app/options/job_arguments.h"
#include "app/options/output.h"
#include "engine/base/unicode/utf8.h"
#include "engine/cluster/agent/connection.h"
#include "engine/os/files.h"
#include "tests/support/program.h"
#include "tests/support/sshd.h"
#include "tests/support/terminal.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class BadInput : public CliTest {
 protected:
  static Arguments hello(const std::string& options) {
    return on_fixture("generate", "llama", "--prompt Hello " + options);
  }
  static Arguments hello_to(const fs::path& model) { return hello("--ranks 2") + Arguments{"--model", model}; }
};

TEST_F(BadInput, Options) {
  expect_refusal({}, 2, "generate");
  expect_refusal({"generat"}, 2, "There is no command 'generat'");
  expect_refusal(words("jobs --first second --third"), 2, "not expected: --first second --third");
  expect_refusal(words("generate --prompt Hello"), 2, "No model is given");
  expect_refusal(on_fixture("generate", "llama"), 2, "No prompt is given");
  expect_refusal(on_fixture("generate", "gpt2", "--prompt= --max-new-tokens 2"), 2, "prompt is empty");
  for (const auto& [options, cause] : std::vector<std::pair<std::string, std::string>>{
           {"--no-such-option", "--no-such-option"},
           {"--ranks", "--ranks"},
           {"--ranks 0", "--ranks: It must be at least 1"},
           {"--ranks 2x", "'2x' is not a whole number"},
           {"--ranks 99999999999", "out of range"},
           {"--ranks 2 --hostfile hosts", "cannot go with --hostfile"},
           {"--ranks 2 --stages 3", "stages"},
           {"--dtype int8", "use --weights int8"},
           {"--dtype int4", "use --weights int4"},
           {"--dtype int2", "no number type 'int2'"},
           {"--kv-dtype int8", "cannot be kept as 'int8'"},
           {"--device tpu", "no device 'tpu'"},
           {"--gpu-memory lots", "not an amount of memory"},
           {"--gpu-memory 24", "'24' needs a unit, such as 24GiB"},
           {"--gpu-memory 1MiB", "too much"},
           {"--tune-for speed", "Choose latency or throughput"},
           {"--kv-tokens most", "'most' is not a whole number"},
           {"--context 513", "512, the model's positions"},
           {"--context 32k", "32,768"},
           {"--context 2048m", "out of range"},
           {"--prompt-file /no/such/file", "No such file"},
           {"--temperature nan", "'nan' is not a number"},
           {"--top-p 1.5", "top-p must be from 0 to 1"},
           {"--seed -1", "not a whole number from 0"},
           {"--prompt-ids 1,,2", "not a whole number"},
           {"--prompt-ids 499", "Prompt 2: The prompt's token 499 is outside"},
           {"--prompt-ids 1 --chat", "--chat needs text"},
           {"--inject rank=1", "The drill has no step"},
           {"--inject rank=1,step=0,site=logits,fault=stall", "last rank is 0"}}) {
    expect_refusal(hello(options), 2, cause);
  }
}

TEST_F(BadInput, AMistypedNameGetsASuggestion) {
  for (const auto& [line, suggestion] : std::vector<std::pair<std::string, std::string>>{
           {"genreate", "Did you mean 'generate'?"},
           {"run-batch", "Did you mean 'batch'?"},
           {"generate --temprature=1", "In place of --temprature, did you mean --temperature?"},
           {"generate --temp 1", "did you mean --temperature?"},
           {"generate -tp 2", "did you mean --ranks?"},
           {"serve --model m --max_model_len 9", "did you mean --context?"},
           {"serve m --tensor-parallel-size 2", "did you mean --ranks?"},
           {"serve --model m other", "'other' was not expected"}}) {
    expect_refusal(words(line), 2, suggestion);
  }
  for (const char* line : {"xyzzy", "jobs --max-model-len 9"}) {
    EXPECT_THAT(run(words(line)).errors, testing::Not(HasSubstr("you mean"))) << line;
  }
}

TEST_F(BadInput, AMissingModel) {
  expect_refusal(hello_to(folder().path() / "absent"), 2, folder().path() / "absent");
  expect_refusal({"serve", folder().path() / "absent", "--port", "0"}, 2, folder().path() / "absent");
  expect_refusal(hello_to(folder().path()), 2, "config.json");
  folder().write("config.json", read_file(fixture("llama/config.json")));
  expect_refusal(hello_to(folder().path()), 2, "safetensors");
}

TEST_F(BadInput, ARankThatCannotLoadFailsTheLaunchWithoutAVerdict) {
  fs::copy(fixture("llama"), folder().path());
  folder().write("tokenizer.json", "{");
  expect_refusal(hello_to(folder().path()) + words("--json"), 2,
                 "Rank 0 on localhost: " + (folder().path() / "tokenizer.json").string());
}

TEST_F(BadInput, AMissingHostfileOrABadLine) {
  expect_refusal(hello("--hostfile no-such-hostfile"), 2, fs::absolute("no-such-hostfile"));
  const fs::path hostfile = folder().write("hosts", "localhost slots=1\nlocalhost2 slots=two\n");
  expect_refusal(hello("") + Arguments{"--hostfile", hostfile}, 2, "line 2");
  expect_refusal({"hosts", hostfile, "--json"}, 2, "line 2");
}

TEST_F(BadInput, MoreSlotsThanAJobTakes) {
  const Arguments plan = on_fixture("plan", "llama", "--gpu-memory 24GiB --hostfile") +
                         Arguments{folder().write("hosts", "localhost slots=1\nn[1-16].invalid slots=256\n")};
  expect_refusal(plan, 2, "has 4,097 slots, and a job takes at most 4,096");
  EXPECT_EQ(run(plan + words("--num-nodes 1")).code, 0);
}

TEST_F(BadInput, Prompts) {
  expect_refusal(hello("--ranks 2 --json") + Arguments{"--prompt", std::string(5000, '7')}, 2,
                 "The prompt is too long");
  expect_refusal(hello("--json") + Arguments{"--prompt", "caf\xE9"}, 2, "UTF-8");
  expect_refusal(on_fixture("generate", "gpt2") + Arguments{"--prompt", ""}, 2, "The prompt is empty");
  expect_refusal(on_fixture("generate", "gpt2", "--chat --prompt Hello"), 2, "chat template");
}

TEST_F(BadInput, SshHosts) {
  const SshCluster cluster({.environment = {{ProcessTag::kVariable, tag().value()}}});
  const Arguments job =
      hello("") + Arguments{"--hostfile", cluster.write_hostfile(), "--ssh-config", cluster.config_file()};
  expect_refusal(job + Arguments{"--model", folder().path() / "absent"}, 2, "On node-");

  cluster.prepend_config("Host node-b\n  User nobody-at-all\n");
  expect_refusal(job, 1, "node-b refused");

  write_file_atomically(cluster.known_hosts_file(), "");
  expect_refusal(job, 1, "SHA256:");
}

TEST_F(BadInput, WeightsThatDifferOnOneHost) {
  const SshCluster cluster({.hosts = 3, .environment = {{ProcessTag::kVariable, tag().value()}}});
  for (const auto& host : cluster.hosts()) fs::copy(fixture("llama"), host.home / "model");
  const Arguments job =
      hello("--max-new-tokens 1") +
      Arguments{"--hostfile", cluster.write_hostfile(), "--ssh-config", cluster.config_file(), "--model", "~/model"};
  // Only the hashes of files that have settled are kept, and a kept hash must not hide a later change.
  const fs::path kept = cluster.hosts()[0].home / ".cache/lockstep-hashes";
  ASSERT_TRUE(eventually([&] { return run(job).code == 0 && fs::exists(kept) && !fs::is_empty(kept); }));

  const fs::path file = cluster.hosts()[0].home / "model/model.safetensors";
  std::fstream(file, std::ios::in | std::ios::out | std::ios::binary).seekp(-2, std::ios::end).put('\x01');
  expect_refusal(job, 2,
                 "model.safetensors in " + file.parent_path().string() + " on node-a differs from the copy on node-b");
  fs::resize_file(file, fs::file_size(file) - 1);
  expect_refusal(job, 2, "On node-a: " + file.string());
  fs::remove(file);
  expect_refusal(job, 2, "On node-a: " + file.parent_path().string());
}

using Commands = CliTest;

TEST_F(Commands, HostsAppliesTheFilters) {
  const fs::path file = folder().write("hosts", "a slots=2\nada@b slots=4 port=2201\nc\n");
  EXPECT_EQ(run_json({"hosts", file, "--exclude", "b:1"}).at(0), Json::parse(R"({"hosts": [
      {"name": "a", "user": null, "port": null, "slots": [0, 1]},
      {"name": "b", "user": "ada", "port": 2201, "slots": [0, 2, 3]},
      {"name": "c", "user": null, "port": null, "slots": null}]})"));
  EXPECT_EQ(run({"hosts", file, "--num_nodes", "2", "--num_gpus=2"}).out,
            "Host  User  Port  Slots\n"
            "a     -     -     0–1\n"
            "b     ada   2201  0–1\n");
  EXPECT_EQ(run(Arguments{"hosts", file} + words("--num_nodes -1 --num_gpus=-1")).out, run({"hosts", file}).out);
}

TEST_F(Commands, TokenizeEncodesStandardInput) {
  const Arguments tokenize{"tokenize", "--model", fixture("llama")};
  EXPECT_EQ(run(tokenize, "The ferry l").out, "1,389,359,339,322,329,361\n");
  EXPECT_THAT(run_json(tokenize, "naïve\n").at(0).at("text").get<std::string>(), testing::EndsWith("naïve\n"));
  expect_refusal(tokenize + Arguments{"--messages", folder().write("later", R"({"format": 2})")}, 2, "has format 2");
  expect_refusal(tokenize + Arguments{"--messages", folder().write("chat", R"([{"role": "user"}])")}, 2, "\"content\"");
}

TEST_F(Commands, PlanWithGivenMemoryNeedsNoHostAndNoWeights) {
  folder().write("config.json", read_file(fixture("llama/config.json")));
  const Arguments plan{"plan", "--model", folder().path(), "--hostfile",
                       folder().write("hosts", "a.invalid slots=2\nb.invalid slots=1\n")};
  const Json fitting = run_json(plan + words("--gpu-memory 24GiB --kv-tokens 1024")).at(0);
  EXPECT_EQ(fitting.at("fits"), true);
  EXPECT_EQ(fitting.at("kv_tokens"), 1024);
  const Json& last = fitting.at("ranks").at(2);
  EXPECT_EQ(last.at("rank"), 2);
  EXPECT_EQ(last.at("host"), "b.invalid");
  EXPECT_EQ(last.at("stage"), 1);
  EXPECT_EQ(last.at("capacity_bytes"), int64_t{24} << 30);
  for (const char* key : {"weight_bytes", "kv_bytes", "workspace_bytes", "overhead_bytes"}) EXPECT_GT(last.at(key), 0);

  EXPECT_EQ(fitting.at("kv_dtype"), fitting.at("dtype"));
  EXPECT_EQ(run_json(plan + words("--gpu-memory 24GiB --kv-dtype fp8")).at(0).at("kv_dtype"), "fp8");

  const Outcome misfit = run(plan + words("--gpu-memory 1MiB --json"));
  EXPECT_EQ(misfit.code, 2);
  EXPECT_EQ(misfit.lines().at(0).at("fits"), false);
  EXPECT_THAT(misfit.errors, HasSubstr("too much"));

  folder().write("hosts", "a.invalid\n");
  expect_refusal(plan + words("--gpu-memory 24GiB"), 2, "no slots=");
}

TEST_F(Commands, PlanSaysWhatItChoseAndWhy) {
  const Arguments plan = on_fixture("plan", "llama", "--gpu-memory 2GiB");
  const Json lean = run_json(plan).at(0);
  EXPECT_EQ(lean.at("tune_for"), "latency");
  EXPECT_EQ(lean.at("reasons").at("context"), "the model's whole context");
  const Json tuned = run_json(plan + words("--tune-for throughput")).at(0);
  EXPECT_EQ(tuned.at("tune_for"), "throughput");
  EXPECT_EQ(tuned.at("kv_tokens"), 64 * 512);  // A whole context for each sequence of a CPU rank.
  EXPECT_GT(run_json(plan + words("--kv-tokens 64 --kv-tokens max")).at(0).at("kv_tokens"), tuned.at("kv_tokens"));
  EXPECT_THAT(run(plan + words("--kv-tokens max --kv-tokens 64")).out,
              testing::ContainsRegex("Tuned for latency.*\n--kv-tokens +64 +as given\n"));
}

TEST_F(Commands, AStageRunsAsManyLayersAsThePlanAllows) {
  const auto generate = [&](int layers) {
    folder().write("config.json", fmt::format(R"({{"model_type": "llama", "num_hidden_layers": {}, "hidden_size": 16,
        "num_attention_heads": 1, "intermediate_size": 16, "vocab_size": 16, "max_position_embeddings": 16}})",
                                              layers));
    return Arguments{"generate", "--model", folder().path()} +
           words("--device cpu --random-weights --prompt-ids 1 --max-new-tokens 2");
  };
  constexpr int kMaxStageLayers = 511;
  EXPECT_EQ(run(generate(kMaxStageLayers)).code, 0);
  expect_refusal(generate(kMaxStageLayers + 1), 2, "Use more ranks and stages");
}

TEST_F(Commands, PlanAsksTheHosts) {
  EXPECT_THAT(run(on_fixture("plan", "gpt2", "--ranks 2 --stages 2")).out,
              testing::ContainsRegex("\n1 +localhost +CPU +1 .*The job fits"));
}

TEST_F(Commands, BenchReportsItsFiguresAndMakesRoomForTheBatch) {
  const std::string work = "--batch 70 --prompt-tokens 30 --new-tokens 4 --repeats 2 --ranks 2 --temperature 1";
  const Json figures = run_json(on_fixture("bench", "llama", work)).at(0);
  EXPECT_EQ(figures.size(), 19);
  EXPECT_NE(figures.at("device"), "");
  EXPECT_EQ(figures.at("batch"), 70);
  EXPECT_EQ(figures.at("prompt_tokens"), 30);
  EXPECT_EQ(figures.at("new_tokens"), 4);
  for (const char* key : {"ready_seconds", "start_to_token_seconds", "first_token_seconds", "decode_tokens_per_second",
                          "predicted_tokens_per_second", "copy_bytes_per_second"}) {
    EXPECT_GT(figures.at(key), 0) << key;
  }
  EXPECT_DOUBLE_EQ(figures.at("floor_fraction").get<double>() * figures.at("floor_tokens_per_second").get<double>(),
                   figures.at("decode_tokens_per_second").get<double>());
  expect_refusal(on_fixture("bench", "llama", work + " --max-sequences 8"), 2, "--max-sequences to be at least 70");
}

TEST(BenchFigures, TheFloorAddsStagesAndRanksThatShareADevice) {
  const auto rank = [](const char* uuid, int64_t bytes) {
    return RankPlan{.device = {.uuid = uuid}, .decode_bytes = bytes, .reads = {.token_bytes = 2}};
  };
  const JobPlan plan{.kv_tokens = 100,
                     .stages = {{.ranks = {0, 3}}, {.ranks = {3, 5}}},
                     .ranks = {rank("a", 30), rank("b", 50), rank("a", 40), rank("c", 10), rank("d", 30)}};
  EXPECT_EQ(cli::decode_step_bytes(plan, 1, 0), 70 + 30);
  EXPECT_EQ(cli::decode_step_bytes(plan, 1, 5), 90 + 40);
  const cli::BenchFigures offloaded{
      .copy_bytes_per_second = 1000, .step_bytes = 100, .streamed_bytes = 50, .host_bytes_per_second = 100};
  EXPECT_EQ(offloaded.roofline_tokens_per_second(), 2);
  EXPECT_EQ(
      (cli::BenchFigures{.batch = 2, .copy_bytes_per_second = 1000, .step_bytes = 100}.roofline_tokens_per_second()),
      20);
}

TEST(BenchFigures, CollectivesCountFromEnteringToLeaving) {
  cli::CollectiveClock clock;
  EXPECT_EQ(clock.fraction(), std::nullopt);
  clock.observe(std::vector<Record>{{.entered_ns = 1, .left_ns = 100},
                                    {.entered_ns = 130, .left_ns = 140},
                                    {.entered_ns = 170, .left_ns = 180},
                                    {.entered_ns = 190}});
  EXPECT_EQ(clock.fraction(), 0.25);
}

TEST(BenchFigures, DecodeRunsFromTheFirstTokenToTheLast) {
  const std::vector<SequenceFinished> batch{{.tokens = {1, 2, 3, 4}, .first_token_seconds = 1, .decode_seconds = 2},
                                            {.tokens = {1, 2, 3, 4}, .first_token_seconds = 2, .decode_seconds = 2}};
  EXPECT_THAT(cli::time_batch(batch), testing::FieldsAre(2, 2));
  const std::vector<cli::BatchTiming> runs{{9, 1}, {1, 5}, {2, 4}};
  EXPECT_THAT(cli::median(runs), testing::FieldsAre(2, 4));
  EXPECT_THAT(cli::median(std::span(runs).first(2)), testing::FieldsAre(5, 3));
}

TEST(Terminal, ControlCharactersAreSpeltOut) {
  EXPECT_EQ(harmless("é\t\n\x1b[2J\r\a\x7f\xc2\x9b\x9b"), "é\t\n\\x1b[2J\\x0d\\x07\\x7f\\x9b\\x9b");
  const std::string reversed = utf8::encode(0x202E) + utf8::encode(0x2066);
  EXPECT_EQ(harmless(reversed + "שלום\xe2\x80"), "\\u202e\\u2066שלום\\xe2\\x80");
  EXPECT_EQ(harmless_on_one_line("a\tb\n"), "a\\x09b\\x0a");
  EXPECT_EQ(cli::line_of({{"tokens", std::vector<TokenId>()}, {"text", "£\x1b\x7f\xc2\x9b" + reversed}}),
            R"({"tokens":[],"text":"£\u001b\u007f\u009b\u202e\u2066"})");
}

TEST(Terminal, ColumnsAreAlignedAsTheyAreShown) {
  EXPECT_EQ(harmless(cli::format_table({{"模型", "1"}, {"\a", "22"}, {"a", "3"}}, 1)),
            "模型   1\n\\x07  22\na      3\n");
}

TEST_F(Commands, AModelsControlCharactersDoNotReachAScreen) {
  const Arguments job = on_fixture("generate", "gpt2", "--prompt Hello --temperature 100 --seed 1 --ignore-eos");
  const std::string exact = run(job).out;
  ASSERT_NE(harmless(exact), exact);

  Terminal screen;
  EXPECT_EQ(Program(job, "", screen.program_end.get()).wait().code, 0);
  std::string shown;
  eventually([&] {
    shown += read_available(screen.user_end);
    std::erase(shown, '\r');  // The terminal's driver adds these.
    return shown.size() >= harmless(exact).size();
  });
  EXPECT_EQ(shown, harmless(exact));
}

TEST(JobArguments, AServiceRecoversAndIsTunedForThroughputUnlessToldOtherwise) {
  const auto parsed = [](std::vector<const char*> line) {
    JobOptions job;
    use_service_defaults(job);
    CommandLine command("serve", "");
    declare_job_options(command.options(), job);
    line.insert(line.begin(), "serve");
    EXPECT_EQ(command.parse(static_cast<int>(line.size()), line.data()), std::nullopt);
    return std::pair(job.faults.recover, job.plan.tune_for);
  };
  EXPECT_EQ(parsed({}), std::pair(true, Tuning::Throughput));
  EXPECT_EQ(parsed({"--recover", "--no-recover", "--tune-for", "latency"}), std::pair(false, Tuning::Latency));
  EXPECT_TRUE(parsed({"--no-recover", "--recover"}).first);
}

TEST(ConsoleArguments, TakeTheJobOptions) {
  const std::vector<const char*> line{"console",      "--model",  "m",       "--kv_tokens=064",
                                      "--gpu-memory", "2GiB",     "--dtype", "auto",
                                      "--launch",     "--prompt", "Hi"};
  ConsoleArguments arguments;
  EXPECT_EQ(console_command_line(arguments).parse(static_cast<int>(line.size()), line.data()), std::nullopt);
  EXPECT_EQ(arguments.job.model, "m");
  EXPECT_EQ(arguments.job.plan.kv_tokens, 64);
  EXPECT_EQ(arguments.job.plan.gpu_memory_bytes, int64_t{2} << 30);
  EXPECT_EQ(arguments.job.plan.type, std::nullopt);
  EXPECT_TRUE(arguments.launch);
  EXPECT_EQ(arguments.prompt, "Hi");
  EXPECT_EQ(console_command_line(arguments).parse(2, line.data()), 2);
}

}  // namespace
}  // namespace lockstep::test
