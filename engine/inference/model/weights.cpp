#include "engine/inference/model/weights.h"

#include <vector>

namespace lockstep {
namespace {

MatrixView find(const std::map<TensorKey, MatrixView>& views, TensorKey key) {
  const auto entry = views.find(key);
  return entry != views.end() ? entry->second : MatrixView{};
}

}  // namespace

Weights::Weights(const ModelConfig& config, DType type, const Shard& shard, const Checkpoint* checkpoint,
                 Backend& backend, const LoadObserver& loaded) {
  const std::vector<LocalTensor> table = tensor_table(config, type, shard);
  const WeightBytes bytes = count_bytes(table);
  std::vector<LocalTensor> resident;
  std::map<int, std::vector<LocalTensor>> offloaded;
  for (const LocalTensor& tensor : table) (tensor.offloaded ? offloaded[tensor.key.layer] : resident).push_back(tensor);

  const Loader loader{config, checkpoint, backend, loaded};
  auto* memory = static_cast<std::byte*>(backend.allocate(bytes.on_device()));
  loader.load(resident, memory);
  place(resident, memory);

  // Pinning is slow, so it is done a layer at a time, between signs of progress.
  stream_ = LayerStream(memory + bytes.resident, bytes.layer);
  int empty_slots = kFetchSlots;
  for (const auto& [layer, tensors] : offloaded) {
    auto* source = static_cast<std::byte*>(backend.allocate_host(bytes.layer));
    loader.load(tensors, source);
    std::byte* slot = stream_.add(layer, source);
    place(tensors, slot);
    if (empty_slots-- > 0) {
      backend.upload(slot, source, bytes.layer);  // Backend::prepare() needs real weights.
      loaded(bytes.layer);
    }
  }
}

void Weights::place(std::span<const LocalTensor> tensors, std::byte* memory) {
  for (const LocalTensor& tensor : tensors) {
    tensors_[tensor.key] = tensor.view(memory);
    scales_[tensor.key] = tensor.scales(memory);
    memory += tensor.bytes();
  }
}

MatrixView Weights::operator[](TensorKey key) const { return find(tensors_, key); }

Linear Weights::linear(Module module, int layer) const {
  Linear linear{.weight = find(tensors_, {module, layer}),
                .bias = find(tensors_, {module, layer, true}),
                .scale = find(scales_, {module, layer})};
  if (module == Module::Up) {
    linear.gate = find(tensors_, {Module::Gate, layer});
    linear.gate_bias = find(tensors_, {Module::Gate, layer, true});
    linear.gate_scale = find(scales_, {Module::Gate, layer});
  }
  return linear;
}

}  // namespace lockstep
