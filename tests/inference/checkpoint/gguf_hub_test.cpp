#include <algorithm>
#include <map>

#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/inference/checkpoint/gguf/file_names.h"
#include "engine/inference/checkpoint/model_path.h"
#include "engine/inference/hub/hub_cache.h"
#include "engine/inference/hub/locate.h"
#include "engine/os/files.h"
#include "tests/inference/checkpoint/hub_fixtures.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using test::FailsWith;
using testing::ElementsAre;
using testing::IsEmpty;

class GgufHub : public test::OwnHub {
 protected:
  GgufHub() {
    files = {{"README.md", "x"},
             {"tiny-Q4_K_M.gguf", read_file(test::fixture("gguf/llama.gguf"))},
             {"mmproj-tiny-Q4_K_M.gguf", "a projector"},
             {"tiny-Q8_0.gguf", read_file(test::fixture("gguf/qwen3.gguf"))}};
    for (const fs::path& file : gguf::split_set(test::fixture("gguf/qwen2-00001-of-00003.gguf"))) {
      files["MXFP4/" + file.filename().string()] = read_file(file);
    }
    hub.publish("c1", files);
  }

  static fs::path locate(const std::string& tag, ModelParts parts = ModelParts::Everything) {
    return locate_model("owner/model:" + tag, parts);
  }

  static void expect_refusal(const std::string& name, const std::string& cause) {
    EXPECT_THAT([&] { locate_model(name, ModelParts::Everything); }, FailsWith(ErrorKind::BadInput, cause));
  }

  std::map<std::string, std::string> files;
  fs::path snapshot = home.path() / "hub/models--owner--model/snapshots/c1";
};

TEST_F(GgufHub, DownloadsOnlyTheFileThatTheTagChooses) {
  const fs::path file = locate("q4_k_m");
  EXPECT_EQ(file, snapshot / "tiny-Q4_K_M.gguf");
  EXPECT_TRUE(read_file(file) == files["tiny-Q4_K_M.gguf"]);
  EXPECT_THAT(list_files_below(snapshot), ElementsAre("tiny-Q4_K_M.gguf"));
  EXPECT_EQ(canonical_model_path(file).filename(), file.filename());
  EXPECT_THAT(cached_model_names(home.path() / "hub"), ElementsAre("owner/model:tiny-Q4_K_M.gguf"));

  hub.store().take_requests();
  EXPECT_EQ(locate("tiny-Q4_K_M.gguf", ModelParts::Config), file);
  EXPECT_THAT(hub.store().take_requests(), IsEmpty());
}

TEST_F(GgufHub, DownloadsASplitSetInASubfolder) {
  const fs::path first = locate("MXFP4");
  EXPECT_EQ(first, snapshot / "MXFP4/qwen2-00001-of-00003.gguf");
  EXPECT_EQ(list_files_below(snapshot).size(), 3);
  EXPECT_NE(Checkpoint(first).find("lm_head.weight"), nullptr);
  EXPECT_EQ(commit_of_snapshot(first), "c1");
}

TEST_F(GgufHub, TakesTheMergedFileOfAModelThatIsAlsoSplit) {
  files["tiny-Q8_0-00001-of-00002.gguf"] = files["tiny-Q8_0-00002-of-00002.gguf"] = "a part";
  hub.publish("c1", files);
  EXPECT_EQ(locate("Q8_0"), snapshot / "tiny-Q8_0.gguf");
}

TEST_F(GgufHub, DescribesAModelFromItsHeadersAlone) {
  const fs::path header = locate("Q4_K_M", ModelParts::Config);
  EXPECT_EQ(read_model_config(header), read_model_config(test::fixture("gguf/llama.gguf")));
  EXPECT_EQ(Checkpoint(header).find("model.embed_tokens.weight")->type_name, "Q6_K");
  EXPECT_FALSE(fs::exists(snapshot));
  // The start of the file, and the RoPE divisors at its end.
  const size_t size = files["tiny-Q4_K_M.gguf"].size();
  EXPECT_THAT(hub.store().take_requests(),
              ElementsAre(testing::Field(&test::Request::range, "bytes=0-65535"),
                          testing::Field(&test::Request::range, fmt::format("bytes={}-{}", size - 32, size - 17))));

  EXPECT_EQ(locate("Q4_K_M", ModelParts::Text), header);
  EXPECT_THAT(hub.store().take_requests(), IsEmpty());
  set("HF_HUB_OFFLINE", "1");
  EXPECT_EQ(locate("Q4_K_M", ModelParts::Config), header);
  EXPECT_THROW(locate("Q4_K_M"), ModelAbsent);
}

TEST_F(GgufHub, WorksFromTheCacheAfterAnotherTagHasMovedTheBranch) {
  const fs::path older = locate("MXFP4");
  hub.publish("c2", files);
  const fs::path newer = locate("Q8_0");
  EXPECT_EQ(commit_of_snapshot(newer), "c2");
  EXPECT_EQ(find_main_commit("owner/model:Q8_0", HubSettings::from_environment()), "c2");

  hub.front().take_requests();
  EXPECT_EQ(locate_model("owner/model:MXFP4", ModelParts::Everything, {}, {.commit = "c1"}), older);
  EXPECT_THAT(hub.front().take_requests(), IsEmpty());

  hub.tamper([](const test::Request&, test::Reply& reply) { reply = {503, {{"Retry-After", "0"}}}; });
  EXPECT_EQ(locate("mxfp4"), older);
  set("HF_HUB_OFFLINE", "1");
  EXPECT_EQ(locate("mxfp4"), older);
  EXPECT_EQ(locate("Q8_0"), newer);
  fs::remove(gguf::split_set(older).back());
  EXPECT_THROW(locate("mxfp4"), ModelAbsent);
}

TEST_F(GgufHub, ListsWhatThereIsIfTheTagChoosesNoOneModel) {
  const std::string all = "It has MXFP4/qwen2-00001-of-00003.gguf, tiny-Q4_K_M.gguf, tiny-Q8_0.gguf.";
  expect_refusal("owner/model", all);
  expect_refusal("owner/model:Q5_K_M", "has no GGUF model tagged Q5_K_M. " + all);
  expect_refusal("owner/model:tiny", "Put one of these after the colon: tiny-Q4_K_M.gguf, tiny-Q8_0.gguf.");
  expect_refusal("owner/other:Q8_0", "owner/other was not found");

  files["config.json"] = "{}";
  files.erase("MXFP4/qwen2-00002-of-00003.gguf");
  hub.publish("c2", files);
  expect_refusal("owner/model", all);
  expect_refusal("owner/model:MXFP4", "lacks MXFP4/qwen2-00002-of-00003.gguf");
  hub.publish("c3", {{"config.json", "{}"}, {"../outside-Q8_0.gguf", ""}, {"/outside-Q8_0.gguf", ""}});
  expect_refusal("owner/model:Q8_0", "has no GGUF model, so name it without \":Q8_0\"");
}

TEST_F(GgufHub, IsNotAskedAboutAMissingFile) {
  expect_refusal("models/absent.gguf", "Cannot open the model file /");
  EXPECT_THAT(hub.front().take_requests(), IsEmpty());
}

}  // namespace
}  // namespace lockstep
