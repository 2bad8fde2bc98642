// A quantised model on the hub is planned from its headers, before any weights are downloaded.

#include <filesystem>
#include <map>

#include "engine/os/files.h"
#include "tests/inference/checkpoint/mock_hub.h"
#include "tests/support/program.h"
#include "tests/support/scoped.h"
#include "tests/support/sshd.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

class QuantisedOnHub : public CliTest {
 protected:
  /// Makes a fixture the main branch.
  void publish(const std::string& name) {
    files.clear();
    for (const auto& entry : fs::directory_iterator(fixture("quantised") / name)) {
      files[entry.path().filename()] = read_file(entry.path());
    }
    hub.publish(name, files);
  }

  /// What the store has sent of the weight file beyond its header, since the last call.
  int64_t data_bytes_fetched() {
    const std::string& weights = files.at("model.safetensors");
    const auto data_start = static_cast<int64_t>(weights.find_first_not_of(' ', weights.find("]}}") + 3));
    int64_t bytes = 0;
    for (const Request& request : hub.store().take_requests()) {
      if (request.range.empty()) return std::ssize(weights) - data_start;
      const int64_t first = std::stol(request.range.substr(request.range.find('=') + 1));
      const int64_t last = std::stol(request.range.substr(request.range.find('-') + 1));
      if (first >= data_start) bytes += last + 1 - first;
    }
    return bytes;
  }

  int64_t weight_bytes(const std::string& model, const Arguments& options) const {
    return run_json(Arguments{"plan", "--model", model} + options).at(0).at("ranks").at(0).at("weight_bytes");
  }

  static Arguments generate(const std::string& model) {
    return Arguments{"generate", "--model", model} +
           words("--device cpu --prompt-ids 1,5,9 --ignore-eos --max-new-tokens 4 --temperature 0 --seed 1");
  }

  std::map<std::string, std::string> files;
  MockHub hub;
  ScopedVariable endpoint{"HF_ENDPOINT", hub.front().address()};
  ScopedVariable online{"HF_HUB_OFFLINE", "0"};
  ScopedVariable direct{"no_proxy", "127.0.0.1"};
  ScopedVariable cache{"HF_HUB_CACHE", folder().path() / "hub"};
  ScopedVariable token{"HF_TOKEN", "of_the_user"};
};

TEST_F(QuantisedOnHub, ThePlanIsThatOfTheFilesAndFetchesNoWeights) {
  // compressed-tensors keeps the shapes of its 23 matrices as tensors of two int64.
  const std::map<std::string, int64_t> shape_bytes{{"gptq", 0}, {"modelopt", 0}, {"compressed-packed", 23 * 16}};
  for (const auto& [name, bytes] : shape_bytes) {
    publish(name);
    for (const char* options : {"--gpu-memory 24GiB", "--device cpu"}) {
      EXPECT_EQ(weight_bytes("owner/model", words(options)), weight_bytes(fixture("quantised") / name, words(options)))
          << name << options;
      EXPECT_EQ(data_bytes_fetched(), bytes) << name << options;
    }
  }
}

TEST_F(QuantisedOnHub, ThisComputerReadsTheHeadersForAHostWithoutTheHub) {
  publish("gptq");
  const SshCluster cluster({.hosts = 1, .environment = {{ProcessTag::kVariable, tag().value()}}});
  const Arguments on_host{"--hostfile", folder().write("hosts", "node-a slots=1 env=HF_HUB_OFFLINE=1"), "--ssh-config",
                          cluster.config_file()};
  EXPECT_EQ(weight_bytes("owner/model", words("--device cpu") + on_host),
            weight_bytes(fixture("quantised/gptq"), words("--device cpu")));
  EXPECT_EQ(data_bytes_fetched(), 0);
  EXPECT_EQ(run_json(generate("owner/model") + on_host), run_json(generate(fixture("quantised/gptq"))));
}

TEST_F(QuantisedOnHub, ALaunchDownloadsOnlyWhatFits) {
  publish("gptq");
  expect_refusal(generate("owner/model") + words("--gpu-memory 1MiB"), 2, "too much");
  EXPECT_EQ(data_bytes_fetched(), 0);
  EXPECT_EQ(run_json(generate("owner/model")), run_json(generate(fixture("quantised/gptq"))));
  EXPECT_GT(data_bytes_fetched(), 0);
}

TEST_F(QuantisedOnHub, SoDoesALaunchOfGguf) {
  const fs::path file = fixture("gguf/llama.gguf");
  hub.publish("c1", {{"model-Q4_K_M.gguf", read_file(file)}});
  const fs::path downloaded = folder().path() / "hub/models--owner--model/snapshots/c1/model-Q4_K_M.gguf";
  expect_refusal(generate("owner/model:Q4_K_M") + words("--gpu-memory 1MiB"), 2, "too much");
  EXPECT_FALSE(fs::exists(downloaded));
  EXPECT_EQ(run_json(generate("owner/model:Q4_K_M")), run_json(generate(file)));
  EXPECT_TRUE(fs::exists(downloaded));
}

TEST_F(QuantisedOnHub, GgufFilesAreNotPlannedByTheConfigBesideThem) {
  hub.publish("c1", {{"config.json", read_file(fixture("llama/config.json"))}, {"model-Q4_K_M.gguf", "weights"}},
              "owner/model-GGUF");
  expect_refusal(words("plan --model owner/model-GGUF --device cpu"), 2, "as in owner/model-GGUF:Q4_K_M");
}

TEST_F(QuantisedOnHub, WhatCannotRunIsRefusedBeforeTheDownload) {
  publish("gptq");
  for (const auto& [commit, settings, cause] : {std::tuple{"c1", R"({"bits": 4, "desc_act": true})", "act-order"},
                                                {"c2", R"({"bits": 4, "group_size": 128})", "fits no scheme"}}) {
    files["quantize_config.json"] = settings;
    hub.publish(commit, files);
    expect_refusal(generate("owner/model"), 2, cause);
    EXPECT_EQ(data_bytes_fetched(), 0);
  }
}

TEST_F(QuantisedOnHub, WithoutRangeRequestsThereIsNoPlanButALaunchWorks) {
  publish("awq");
  hub.tamper([weights = files.at("model.safetensors")](const Request& request, Reply& reply) {
    if (request.path == "/content/model.safetensors") reply = {.body = weights};
  });
  expect_refusal(words("plan --model owner/model --device cpu"), 1, "planned from the headers of its weight files");
  EXPECT_EQ(run(generate("owner/model")).code, 0);
}

TEST_F(QuantisedOnHub, AConfigAloneIsNotPlannedAsIfItWereNotQuantised) {
  const fs::path model =
      folder().write("model/config.json", read_file(fixture("quantised/awq/config.json"))).parent_path();
  const Arguments plan = Arguments{"plan", "--model", model} + words("--gpu-memory 24GiB");
  expect_refusal(plan, 2, "has no weights");
  EXPECT_EQ(run(plan + words("--random-weights --weights int4")).code, 0);
}

}  // namespace
}  // namespace lockstep::test
