#include <gmock/gmock.h>

#include "engine/inference/model/description.h"
#include "engine/os/files.h"
#include "tests/inference/model/whole_model.h"
#include "tests/support/errors.h"
#include "tests/support/families.h"
#include "tests/support/files.h"
#include "tests/support/gguf_file.h"
#include "tests/support/gguf_models.h"

namespace lockstep {
namespace {

class GgufModel : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Each, GgufModel, testing::ValuesIn(test::kGgufModels), test::GgufName());

TEST_P(GgufModel, MatchesTransformersOnTheDequantisedWeights) {
  const Json reference = read_json_file(test::fixture(test::gguf_reference(GetParam())));
  for (const int step_tokens : {1, 40}) {
    EXPECT_THAT(test::WholeModel(test::fixture(GetParam()), {.step_tokens = step_tokens}).logprobs(reference["tokens"]),
                testing::Pointwise(testing::DoubleNear(1e-3), reference["logprobs"].get<std::vector<double>>()));
  }
}

class ConvertedModel : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Each, ConvertedModel, testing::ValuesIn(test::kConvertedModels), test::FamilyName());

TEST_P(ConvertedModel, MatchesTransformersOnTheOriginal) {
  const Json reference = read_json_file(test::fixture(GetParam()).replace_extension(".json"));
  EXPECT_THAT(test::WholeModel(test::fixture(GetParam()), {}).logprobs(reference["tokens"]),
              testing::Pointwise(testing::DoubleNear(1e-3), reference["logprobs"].get<std::vector<double>>()));
}

TEST(GgufModels, AreRefusedIfTensorsAndMetadataDisagree) {
  const test::TempFolder folder;
  test::GgufFile file = test::GgufFile::tiny_llama();
  const auto describe = [&] { return describe_model(folder.write("m.gguf", file.bytes()), WeightSource::Checkpoint); };
  EXPECT_EQ(describe().stored_type, DType::BFloat16);
  file.keys["llama.block_count"] = 2;
  EXPECT_THAT(describe, test::FailsWith(ErrorKind::BadInput,
                                        "m.gguf, whose metadata stands for config.json. The "
                                        "checkpoint lacks the tensor layers.1."));
  file.keys.update({{"llama.block_count", 1}, {"llama.feed_forward_length", 64}});
  EXPECT_THAT(describe, test::FailsWith(ErrorKind::BadInput, "mlp.gate_proj.weight has the shape [32, 32]"));
}

TEST(GgufModels, AreSaidToStandForConfigJsonOnlyWhereARefusalIsOfTheConfig) {
  const test::TempFolder folder;
  test::GgufFile file = test::GgufFile::tiny_llama();
  const auto describe = [&] {
    return describe_model(folder.write("config.json.gguf", file.bytes()), WeightSource::Checkpoint);
  };
  file.tensors["other.weight"] = file.tensors["output_norm.weight"];
  EXPECT_THAT(describe, testing::ThrowsMessage<Error>(testing::StartsWith(
                            (folder.path() / "config.json.gguf holds the tensor other.weight").string())));
  file.keys["llama.attention.head_count_kv"] = 3;
  EXPECT_THAT(describe, test::FailsWith(ErrorKind::BadInput, "stands for config.json. config.json has 2 attention"));
}

}  // namespace
}  // namespace lockstep
