// What a job takes from outside is read once: the model, the hub's commit, and the files that set variables.

#include <csignal>
#include <filesystem>
#include <functional>
#include <map>

#include <fmt/core.h>

#include "engine/os/files.h"
#include "tests/inference/checkpoint/mock_hub.h"
#include "tests/job/recovery/verdicts.h"
#include "tests/support/scoped.h"
#include "tests/support/sshd.h"

namespace lockstep::test {
namespace {

class Pinning : public CliTest {
 protected:
  static Arguments generate(const std::string& model) {
    return Arguments{"generate", "--model", model} +
           words("--device cpu --prompt-ids 1,5,9 --ignore-eos --max-new-tokens 12 --temperature 0 --seed 1");
  }

  /// Changes the world while the answer stands still, and then kills a rank.
  Outcome disturb(const Arguments& command, const std::function<void()>& change) const {
    Program job(command + words("--json --recover --stall-limit 0.5 --stall-grace 1000 "
                                "--inject rank=0,step=5,site=logits,fault=stall"));
    EXPECT_TRUE(eventually_says(job, "lockstep: stalled")) << job.errors();
    change();
    ::kill(tag().node("rank 0"), SIGKILL);
    return job.wait();
  }

  static std::string retrained_adapter() { return retrained_weights("adapters/mistral/adapter_model.safetensors"); }

  static std::string retrained_weights(const char* file = "llama/model.safetensors") {
    std::string weights = read_file(fixture(file));
    weights[weights.size() - 2] ^= 1;
    return weights;
  }

  std::filesystem::path copy_model(const std::string& name) const {
    std::filesystem::copy(fixture("llama"), folder().path() / name);
    return folder().path() / name;
  }

  static void expect_undisturbed(const Outcome& outcome) {
    static const std::string kAnswer = Program(generate(fixture("llama")) + words("--json")).wait().out;
    EXPECT_EQ(outcome.code, 0) << outcome.errors;
    EXPECT_EQ(outcome.out, kAnswer);
  }

  void TearDown() override { EXPECT_TRUE(tag().all_end()); }
};

TEST_F(Pinning, AGgufModelGoesOnOnlyWithTheSameFile) {
  const std::string weights = read_file(fixture("gguf/llama.gguf"));
  const Arguments command = generate(folder().write("model.gguf", weights));
  const Outcome same = disturb(command, [&] { folder().write("model.gguf", weights); });
  EXPECT_EQ(same.code, 0) << same.errors;
  EXPECT_EQ(same.out, run(command + words("--json")).out);

  const Outcome other = disturb(command, [&] { folder().write("model.gguf", read_file(fixture("gguf/qwen3.gguf"))); });
  EXPECT_THAT(other.errors, testing::HasSubstr("has changed since the job was launched"));
}

TEST_F(Pinning, AModelThatHasChangedOrIsGoneEndsTheAnswerWithTheReason) {
  const std::map<std::string, std::function<void()>> changes{
      {"model.safetensors in ", [&] { folder().write("model/model.safetensors", retrained_weights()); }},
      {"generation_config.json in ", [&] { folder().write("model/generation_config.json", R"({"top_k": 2})"); }},
      {"is gone or has changed", [&] { std::filesystem::remove_all(folder().path() / "model"); }}};
  for (const auto& [reason, change] : changes) {
    std::filesystem::remove_all(folder().path() / "model");
    const Outcome outcome = disturb(generate(copy_model("model")), change);
    EXPECT_THAT(verdict_of(outcome).at("message").get<std::string>(), testing::HasSubstr(reason));
    EXPECT_EQ(outcome.lines().size(), 1) << outcome.out;
  }
}

TEST_F(Pinning, TheSameBytesSavedAgainALogAndALinkThatMovesChangeNothing) {
  const std::filesystem::path latest = folder().path() / "latest";
  std::filesystem::create_directory_symlink(copy_model("first"), latest);
  expect_undisturbed(disturb(generate(latest), [&] {
    folder().write("first/model.safetensors", read_file(fixture("llama/model.safetensors")));
    folder().write("first/trainer_state.json", "{}");
    std::filesystem::remove(latest);
    std::filesystem::create_directory_symlink(copy_model("second"), latest);
    folder().write("second/model.safetensors", retrained_weights());
  }));
}

TEST_F(Pinning, QuantisedWeightsAndAnAdapterRecoverUnlessTheAdapterHasChanged) {
  const std::filesystem::path adapter = folder().path() / "adapter";
  std::filesystem::copy(fixture("adapters/mistral"), adapter);
  const Arguments job =
      generate(fixture("mistral")) + Arguments{"--lora", adapter, "--weights", "int4", "--ranks", "2"};
  const Outcome recovered = disturb(job, [] {});
  EXPECT_EQ(recovered.code, 0) << recovered.errors;
  EXPECT_EQ(recovered.out, Program(job + words("--json")).wait().out);

  const Outcome changed =
      disturb(job, [&] { folder().write("adapter/adapter_model.safetensors", retrained_adapter()); });
  EXPECT_THAT(verdict_of(changed).at("message").get<std::string>(),
              testing::HasSubstr("adapter_model.safetensors in " + adapter.string()));
}

class GatedHub : public Pinning {
 protected:
  static constexpr const char* kToken = "of_the_user";

  GatedHub() {
    publish("c1", read_file(fixture("llama/model.safetensors")));
    hub.tamper([](const auto& request, Reply& reply) {
      const bool is_gated = request.path.starts_with("/owner/");
      if (is_gated && request.authorization != std::string("Bearer ") + kToken) {
        reply = {401, {{"X-Error-Code", "GatedRepo"}}};
      }
    });
  }

  void publish(const std::string& commit, const std::string& weights) {
    std::map<std::string, std::string> files{{"model.safetensors", weights}};
    for (const char* name :
         {"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"}) {
      files[name] = read_file(fixture("llama") / name);
    }
    hub.publish(commit, files);
  }

  MockHub hub;
  ScopedVariable endpoint{"HF_ENDPOINT", hub.front().address()};
  ScopedVariable online{"HF_HUB_OFFLINE", "0"};
  ScopedVariable direct{"no_proxy", "127.0.0.1"};
  ScopedVariable cache{"HF_HUB_CACHE", folder().path() / "hub"};
  ScopedVariable token{"HF_TOKEN", kToken};
};

TEST_F(GatedHub, ARestartKeepsTheCommitThoughMainHasMoved) {
  expect_undisturbed(disturb(generate("owner/model"), [&] { publish("c2", retrained_weights()); }));
}

TEST_F(GatedHub, ABatchAnswersAgainOnlyOnceMainHasOtherFiles) {
  const Arguments batch = words("batch --model owner/model --device cpu --max-new-tokens 2 --no-recover --json") +
                          Arguments{"--input", folder().write("in.json", R"({"id": 1, "prompt": "a"})"), "--output",
                                    folder().path() / "out"};
  const auto answered = [&] { return Program(batch).wait().lines().at(0).at("answered"); };
  EXPECT_EQ(answered(), 1);
  publish("c2", read_file(fixture("llama/model.safetensors")));
  EXPECT_EQ(answered(), 0);
  publish("c3", retrained_weights());
  EXPECT_EQ(answered(), 1);
  EXPECT_TRUE(std::filesystem::exists(folder().path() / "out/replaced/1.json"));
}

TEST_F(GatedHub, AnAdapterIsDownloadedAndABatchAnswersAgainOnceItHasChanged) {
  const Arguments batch = words("batch --lora owner/model --device cpu --max-new-tokens 2 --no-recover --json") +
                          Arguments{"--model",  folder().path() / "base",
                                    "--input",  folder().write("in.json", R"({"id": 1, "prompt": "a"})"),
                                    "--output", folder().path() / "out"};
  std::filesystem::copy(fixture("gpt2"), folder().path() / "base");
  expect_refusal(generate(fixture("gpt2")) + words("--lora owner/model"), 2, "is not a PEFT adapter");
  const auto answered_with = [&](const std::string& commit, const std::string& weights) {
    hub.publish(commit, {{"adapter_config.json", read_file(fixture("adapters/gpt2/adapter_config.json"))},
                         {"adapter_model.safetensors", weights}});
    return Program(batch).wait().lines().at(0).at("answered");
  };
  const char* file = "adapters/gpt2/adapter_model.safetensors";
  EXPECT_EQ(answered_with("c2", read_file(fixture(file))), 1);
  EXPECT_EQ(answered_with("c3", read_file(fixture(file))), 0);
  EXPECT_EQ(answered_with("c4", retrained_weights(file)), 1);
}

TEST_F(GatedHub, TheTokenGoesOnlyToAHostThatMustDownloadAndToNoRank) {
  const SshCluster cluster({.hosts = 1, .environment = {{ProcessTag::kVariable, tag().value()}}});
  const std::string tap = folder().write("tap", R"(tee "$0.heard" | "$@")");
  const auto host_got_token = [&] { return read_file(tap + ".heard").find(kToken) != std::string::npos; };
  const Arguments job = generate("owner/model") +
                        Arguments{"--hostfile", folder().write("hosts", fmt::format("node-a wrapper='sh {}'", tap)),
                                  "--ssh-config", cluster.config_file()};
  {
    Program first(job + words("--stall-grace 1000 --inject rank=0,step=1,site=logits,fault=stall"));
    const std::string variables = read_file(fmt::format("/proc/{}/environ", tag().node("rank 0")));
    EXPECT_THAT(variables, testing::Not(testing::HasSubstr(kToken)));
    EXPECT_TRUE(eventually(host_got_token));
    ::kill(first.id(), SIGTERM);
    first.wait();
  }
  expect_undisturbed(run(job + words("--json")));
  EXPECT_FALSE(host_got_token()) << "It has the latest commit.";

  publish("c2", retrained_weights());
  EXPECT_EQ(run(job).code, 0);
  EXPECT_TRUE(std::filesystem::exists(cluster.hosts()[0].home /
                                      ".cache/huggingface/hub/models--owner--model/snapshots/c2/model.safetensors"));
}

TEST_F(Pinning, AFileOfVariablesIsNamedOnceWithoutItsValues) {
  const std::string file = folder().write("variables", "NCCL_DEBUG=WARN\n");
  const ScopedVariable named("DS_ENV_FILE", file);
  const Outcome outcome =
      run(generate(fixture("llama")) + Arguments{"--hostfile", folder().write("hosts", "localhost")} +
          words("--json --recover --inject rank=0,step=5,site=logits,fault=crash"));
  expect_undisturbed(outcome);
  EXPECT_THAT(outcome.errors, testing::AllOf(testing::HasSubstr(file), testing::HasSubstr("NCCL_DEBUG"),
                                             testing::Not(testing::HasSubstr("WARN"))));
  EXPECT_EQ(outcome.errors.find(file), outcome.errors.rfind(file));
}

}  // namespace
}  // namespace lockstep::test
