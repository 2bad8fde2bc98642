#include "tests/inference/model/edited_model.h"

#include <numeric>

#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/os/files.h"

namespace lockstep::test {

EditedModel::EditedModel(const std::string& family) : config(read_json_file(fixture(family) / "config.json")) {
  const Checkpoint checkpoint(fixture(family));
  for (const StoredTensor& stored : checkpoint.tensors()) {
    const int columns = static_cast<int>(stored.shape.back());
    const int rows =
        static_cast<int>(std::reduce(stored.shape.begin(), stored.shape.end() - 1, int64_t{1}, std::multiplies()));
    Tensor& tensor = tensors[stored.name] = {stored.shape, std::vector<float>(static_cast<size_t>(rows) * columns)};
    checkpoint.read(stored, {0, rows}, {0, columns}, DType::Float32, tensor.values.data(), columns);
  }
}

const std::filesystem::path& EditedModel::save() const {
  Json entries;
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    const size_t begin = data.size();
    data += std::string_view(reinterpret_cast<const char*>(tensor.values.data()), tensor.values.size() * sizeof(float));
    entries[name] = {{"dtype", "F32"}, {"shape", tensor.shape}, {"data_offsets", {begin, data.size()}}};
  }
  folder_.write("model.safetensors", safetensors(dump_json(entries), data));
  folder_.write("config.json", dump_json(config));
  return folder_.path();
}

}  // namespace lockstep::test
