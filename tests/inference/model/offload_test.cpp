#include <atomic>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "engine/os/files.h"
#include "kernels/cpu/cpu.h"
#include "tests/inference/model/whole_model.h"
#include "tests/support/families.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

using testing::ElementsAre;

std::vector<int> offloaded(Range layers, int count) {
  const Shard shard{.layers = layers, .offloaded_layers = count};
  std::vector<int> chosen;
  for (int layer = layers.begin; layer < layers.end; ++layer) {
    if (shard.offloads(layer)) chosen.push_back(layer);
  }
  return chosen;
}

TEST(Offload, LayersAreSpreadEvenlyAndEndTheStage) {
  EXPECT_THAT(offloaded({10, 22}, 3), ElementsAre(13, 17, 21));
  EXPECT_THAT(offloaded({0, 6}, 4), ElementsAre(1, 2, 4, 5));
  for (int count = 0; count <= 64; ++count) EXPECT_EQ(offloaded({7, 71}, count).size(), count);
}

TEST(Offload, ProgressAddsUpAndEveryLayerCanBePrepared) {
  const ModelConfig config = parse_model_config(read_file(test::fixture("llama") / "config.json"));
  const ShardLayout layout(config, {.layers = {0, 4}, .offloaded_layers = 4}, {});
  Recorder recorder;
  const auto backend = cpu::make_backend({}, recorder);
  std::atomic<int64_t> reported = 0;
  const Weights weights(layout, nullptr, *backend, [&](int64_t more) { reported += more; });

  const WeightBytes bytes = layout.weight_bytes();
  EXPECT_EQ(bytes.host, 4 * layout.largest_layer().matrices);
  EXPECT_EQ(bytes.slots * bytes.slot, 2 * layout.largest_layer().matrices);
  EXPECT_EQ(reported, bytes.on_device() + bytes.host);
  for (const LocalTensor& tensor : layout.tensors()) {
    if (!tensor.offloaded) continue;
    weights.stream().upload(*backend, tensor.layer.value());
    EXPECT_NE(*static_cast<const float*>(weights.find(tensor.block, tensor).values.data), 0.0F);
  }
}

class OffloadedFamily : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Each, OffloadedFamily, testing::ValuesIn(test::kFamilies), test::FamilyName());

// The CPU back end spoils a slot from the start of a fetch until it is awaited, and refuses a fetch that never is.
TEST_P(OffloadedFamily, HasTheBitsOfResidentLayers) {
  const std::filesystem::path folder = test::fixture(GetParam());
  const int layers = parse_model_config(read_file(folder / "config.json")).layers.size();
  for (const Quantisation weights : {Quantisation::None, Quantisation::Int8, Quantisation::Int4}) {
    const auto run = [&](int offloaded_layers) {
      return test::WholeModel(folder, {DType::BFloat16, weights, offloaded_layers}).logprobs({5, 17, 99, 3, 150, 42});
    };
    const std::vector<double> resident = run(0);
    for (int count = 1; count <= layers; ++count) {
      EXPECT_EQ(run(count), resident) << count << " layers, " << to_string(weights);
    }
  }
}

}  // namespace
}  // namespace lockstep
