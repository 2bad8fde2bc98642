#include "tests/inference/runtime/random_adapter.h"

#include <random>

#include <nlohmann/json.hpp>

#include "engine/base/json.h"
#include "engine/inference/checkpoint/adapter_files.h"
#include "engine/inference/model/description.h"
#include "engine/inference/model/layout.h"
#include "engine/inference/model/matrices.h"

namespace lockstep::test {

void write_random_adapter(const TempFolder& folder, const std::filesystem::path& model, unsigned seed) {
  std::mt19937 random(seed);
  const int rank = 1 + static_cast<int>(random() % 20);
  ModelConfig config = config_of(describe_model(model, WeightSource::None));
  std::vector<AdaptedModule> modules;
  for (const Matrix& matrix : list_matrices(config)) {
    const bool is_table = matrix.module.starts_with(config.embedding.tokens.name);
    if (is_table || matrix.experts > 0 || random() % 3 == 0) continue;
    add_layer(modules, {std::string(matrix.module), {}, rank}, matrix.layer);
  }
  describe_matrices(config, {}, modules);

  Json entries;
  std::string data;
  for (const LocalTensor& tensor : ShardLayout(config).tensors()) {
    for (const TensorPiece& piece : tensor.pieces) {
      if (!tensor.is_adapter() || tensor.is_zero(piece) || entries.contains(tensor.stored_name(piece))) continue;
      const std::vector<int64_t> shape = tensor.stored_shape(piece);
      const size_t begin = data.size();
      for (int64_t i = 0; i < shape[0] * shape[1]; ++i) {
        const float value = static_cast<float>(random() % 201) / 1000 - 0.1F;
        data.append(reinterpret_cast<const char*>(&value), sizeof value);
      }
      entries[tensor.stored_name(piece)] = {{"dtype", "F32"}, {"shape", shape}, {"data_offsets", {begin, data.size()}}};
    }
  }
  folder.write(kAdapterWeightsFile, safetensors(dump_json(entries), data));
  folder.write(kAdapterConfigFile, dump_json({{"peft_type", "LORA"}, {"r", rank}, {"lora_alpha", rank}}));
}

}  // namespace lockstep::test
