#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/json.h"
#include "engine/os/files.h"
#include "tests/support/program.h"

namespace lockstep::test {
namespace {

/// Whole jobs on a small Llama whose config.json has other keys. The tokens are those of transformers.
class EditedConfig : public CliTest {
 protected:
  Arguments command(const char* name, const char* keys) const {
    Json config = read_json_file(fixture("one-layer/config.json"));
    config.update(parse_json(keys, "The keys"));
    folder().write("config.json", dump_json(config));
    std::filesystem::copy(fixture("one-layer/model.safetensors"), folder().path(),
                          std::filesystem::copy_options::skip_existing);
    return {name, "--model", folder().path(), "--device", "cpu"};
  }

  Json answer(const char* keys, const std::string& options = "") const {
    return run_json(command("generate", keys) + words("--prompt-ids 1,17,45,99,17,45 --max-new-tokens 12 " + options))
        .at(0);
  }

  const std::vector<int> unedited_tokens{101, 4, 41, 98, 3, 40, 106, 123, 107, 62, 153, 110};
};

TEST_F(EditedConfig, GivesTheTokensOfTransformersAndTheSameBitsOnThreeRanks) {
  const std::vector<std::pair<const char*, std::vector<int>>> cases = {
      {R"({"hidden_act": "gelu"})", {101, 4, 41, 98, 3, 40, 106, 123, 107, 62, 45, 4}},
      {R"({"rope_scaling": {"type": "linear", "factor": 4.0}})", {101, 4, 4, 4, 41, 98, 59, 17, 216, 4, 3, 240}},
      {R"({"rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}})",
       {101, 4, 41, 98, 131, 184, 101, 17, 216, 59, 232, 4}},
      {R"({"rope_scaling": {"type": "dynamic", "factor": 2.0}})", unedited_tokens},
      {R"({"tie_word_embeddings": true})", unedited_tokens},
  };
  for (const auto& [keys, tokens] : cases) {
    const Json alone = answer(keys);
    EXPECT_EQ(alone.at("tokens"), Json(tokens)) << keys;
    EXPECT_EQ(answer(keys, "--ranks 3").at("logits_digest"), alone.at("logits_digest")) << keys;
  }
}

TEST_F(EditedConfig, ThePlanCountsAStoredHeadThatTheConfigTies) {
  const auto weight_bytes = [&](const char* keys, const char* options) {
    return run_json(command("plan", keys) + words(options)).at(0).at("ranks").at(0).at("weight_bytes").get<int64_t>();
  };
  const char* tied = R"({"tie_word_embeddings": true})";
  EXPECT_EQ(weight_bytes(tied, ""), weight_bytes("{}", ""));
  EXPECT_GT(weight_bytes(tied, ""), weight_bytes(tied, "--random-weights"));
}

}  // namespace
}  // namespace lockstep::test
